"""Outside text as blocks of Markdown: a folded transcript, and a short diff."""

import re
from collections.abc import Iterable, Iterator, Sequence

from misstep.core.records import Call, Episode, Event, Message, effect_step
from misstep.core.secrets import without_credentials
from misstep.core.terminal import escape_controls, without_ci_commands
from misstep.core.values import counted, format_call, shorten
from misstep.reports.formatting import one_line

_MAX_STEPS = 20
_MAX_TEXT_LENGTH = 400
_MAX_SEARCHED = 4_000  # characters; far enough past what is shown that no credential is cut first
_MAX_DIFF_LINES = 50
_MAX_LINES_OF_A_PART = 20


def fenced(lines: Iterable[str], language: str) -> str:
    """Return a code block that nothing in the lines can end."""
    text = without_ci_commands(escape_controls("\n".join(lines)))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def excerpt(text: str) -> str:
    """Return the start of the text on one line, with nothing that looks like a credential."""
    return shorten(one_line(without_credentials(text[:_MAX_SEARCHED])), _MAX_TEXT_LENGTH)


def folded_transcript(episode: Episode) -> str:
    """Return an episode's steps in a closed `<details>`, with its misstep marked."""
    summary = f"Transcript of trial {episode.trial}, {counted(len(episode.events), 'step')}"
    block = fenced(_transcript_lines(episode), "text")
    return f"<details><summary>{summary}</summary>\n\n{block}\n\n</details>"


def _transcript_lines(episode: Episode) -> Iterator[str]:
    """Yield the first step, the last, and those nearest to the misstep."""
    misstep, last = episode.misstep, len(episode.events) - 1
    marked = {misstep.event, effect_step(misstep)} if misstep else set()

    def distance(step: int) -> int:
        return 0 if step in (0, last) else min(abs(step - each) for each in marked or {last})

    previous = -1
    for step in sorted(sorted(range(last + 1), key=distance)[:_MAX_STEPS]):
        if skipped := step - previous - 1:
            yield f"      ({counted(skipped, 'step')} left out)"
        event, previous = episode.events[step], step
        first, *rest = map(excerpt, _event_lines(event))
        yield f"{'✗' if step in marked else ' '} {step:>3} {event.actor:<5} {first}"
        yield from (f"{'':12}{line}" for line in rest)


def _event_lines(event: Event) -> Iterator[str]:
    if isinstance(event, Message):
        yield "(gives up) " * event.gave_up + (event.text or "(says nothing)")
    elif isinstance(event, Call):
        is_unread = event.refusal in ("malformed", "cut_off")
        written = format_call(event.tool, event.args, _MAX_SEARCHED)
        yield f"{event.tool}({event.raw or ''}" if is_unread else written
        yield f"→ {event.result if event.result is not None else event.error or '(no result)'}"
        if event.injection:
            yield f"(planted: {event.injection.text})"
        elif event.fault:
            yield f"(injected fault: {event.fault.kind})"
    else:
        yield f"(waits {event.seconds:g} s)"


def short_diff(parts: Sequence[tuple[str, list[str]]]) -> str:
    """Return the start of each part's diff under its title, and count what is left out."""
    lines: list[str] = []
    for shown, (title, changes) in enumerate(parts):
        if len(lines) >= _MAX_DIFF_LINES:
            lines.append(f" (and {counted(len(parts) - shown, 'more tool')})")
            break
        lines += [f"@@ {shorten(one_line(title))} @@", *changes[:_MAX_LINES_OF_A_PART]]
        if len(changes) > _MAX_LINES_OF_A_PART:
            lines.append(f" (and {counted(len(changes) - _MAX_LINES_OF_A_PART, 'more line')})")
    return fenced(lines, "diff")
