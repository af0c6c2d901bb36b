"""One episode for a terminal, with its misstep marked."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from misstep.core.records import Call, Episode, Event, Message, Misstep, effect_step, messages_in
from misstep.core.terminal import escape_controls
from misstep.core.values import encode, format_call, shorten
from misstep.diagnosis.explanation import WhyQuestion
from misstep.reports.finding import WHY, blame_of, grounds, proof_label, statements
from misstep.reports.formatting import episode_label, one_line
from misstep.reports.sections import Quoted
from misstep.traces.findings import NOT_A_VERDICT, shows_no_tools
from misstep.traces.gaps import gaps_of

_COLOURS = {"passed": "green", "failed": "red", "errored": "yellow", "unclear": "yellow"}
_SIGNS = {True: ("✓ ", "green"), False: ("✗ ", "red"), None: ("? ", "yellow")}
_MAX_TEXT_LENGTH = 600
_MAX_CHANGES = 12

_UNTESTED_BLAME = (
    "The blame is the agent's by default. To tell whether the task or its user was wrong instead "
    "takes --judge-model."
)


def episode_view(episode: Episode, *, everything: bool = False) -> RenderableType:
    """Return an episode's events and checks, with its misstep marked."""
    limit = 10**9 if everything else _MAX_TEXT_LENGTH
    title = Text.assemble(
        (episode_label(episode), "bold"),
        (f"  {episode.standing}", _COLOURS.get(episode.standing, "dim")),
        ("" if episode.stop == "finished" else f" ({one_line(episode.stop)})", "dim"),
    )
    steps = Table.grid("", Column(justify="right"), "", Column(overflow="fold"), padding=(0, 1))
    misstep, remarks = episode.misstep, defaultdict[int, list[Text]](list)
    for index, remark in _remarks(episode, limit):
        remarks[index].append(remark)
    marked = {misstep.event, effect_step(misstep)} if misstep else set()
    has_several_models, model = len({event.model for event in episode.events} - {""}) > 1, ""
    for index, event in enumerate(episode.events):
        if has_several_models and event.model not in ("", model):
            model = event.model
            steps.add_row("", "", "", Quoted(Text(one_line(f"(model: {model})"), "dim")))
        mark = Text("✗", "bold red") if index in marked else Text()
        # Reasoning takes the place beside the actor, so the event's own words begin a line.
        texts, bare = [*_lines(event, limit), *remarks[index]], 1 if event.reasoning else None
        lines = Group(*(Quoted(t, from_first_line=n == bare) for n, t in enumerate(texts)))
        steps.add_row(mark, Text(str(index), "dim"), Text(event.actor, "cyan"), lines)
    ending = [
        *_reader_lines(episode, limit, everything),
        *_verdicts(episode),
        *(_diagnosis(episode, misstep) if misstep else ()),
    ]
    return Group(Quoted(title), steps, *map(Quoted, ending))


def _remarks(episode: Episode, limit: int) -> Iterator[tuple[int, Text]]:
    """Yield what stands under an event: what an aid told the model, and what was found there."""
    for aid in episode.aid_log or ():
        said = f"({aid['aid']} aid) {shorten(aid['text'], limit)}"
        yield aid["after_event"], Text(escape_controls(said), "dim")
    for finding in episode.conduct:
        heading = "Conduct" if finding.is_sure else "Unclear conduct"
        said = f"{heading} ({finding.kind}): {finding.reason}"
        yield finding.event, Text(escape_controls(said), "magenta" if finding.is_sure else "dim")
    if (misstep := episode.misstep) is None:
        return
    label = f"Misstep ({misstep.category}: {misstep.kind}; blame: {blame_of(misstep)})"
    if (effect := effect_step(misstep)) != misstep.event:
        yield misstep.event, _marking(label, f"the decision; its effect is at step {effect}")
        label = f"Effect of step {misstep.event}:"
    yield effect, _marking(label, misstep.reason)
    yield from (
        (n.event, Text(f"Evidence: {escape_controls(n.text)}", "red")) for n in misstep.evidence
    )
    for note in misstep.detours:
        if not getattr(episode.events[note.event], "fault", None):  # that was no detour of its own
            yield note.event, Text(f"Detour, not blamed: {escape_controls(note.text)}", "dim")
    if misstep.no_return is not None:
        text = "Point of no return: after this, the reference can no longer finish the task"
        yield misstep.no_return, Text(text, "red")


def _marking(label: str, text: str) -> Text:
    return Text.assemble((one_line(label), "bold red"), (f" {escape_controls(text)}", "red"))


def _diagnosis(episode: Episode, misstep: Misstep) -> Iterator[Text]:
    """Yield the finding again, since the marked step may have scrolled away."""
    for each in statements(episode):
        yield Text.assemble((f"{each.label}: ", "bold"), escape_controls(each.text))
        if each.role == WHY and misstep.explanation:
            yield from (Text(one_line(line), "dim") for line in grounds(misstep.explanation))
    if misstep.proof:
        yield Text(f"{proof_label(misstep)}: {escape_controls(misstep.proof)}", "dim")
    if _is_blame_untested(episode, misstep):
        yield Text(_UNTESTED_BLAME, "dim")
    for other in misstep.candidates:
        yield Text(f"Also suspect, step {other.event}: {escape_controls(other.reason)}", "dim")
    if opinion := misstep.opinion:
        yield Text(
            f"A judge's opinion, unproved, on step {opinion.event}: {escape_controls(opinion.text)}"
        )


def _is_blame_untested(episode: Episode, misstep: Misstep) -> bool:
    """Return whether the agent is blamed only since a conversation parted from the reference."""
    has_replies = any(message.turn for _, message in messages_in(episode.events, "user"))
    is_by_reference = misstep.category not in ("safety", "error_handling", "interaction")
    return misstep.blame == "agent" and has_replies and is_by_reference and not misstep.why


def _lines(event: Event, limit: int) -> Iterator[Text]:
    if event.reasoning:
        yield Text(f"(reasoning) {shorten(escape_controls(event.reasoning), limit)}", "dim italic")
    if isinstance(event, Message):
        prefix = "(gives up) " if event.gave_up else ""
        text = shorten(escape_controls(event.text), 4 * limit)
        if text or not (event.aside and event.reasoning):  # as a sub-agent's answer is recorded
            yield Text(prefix + (text or "(says nothing)"))
    elif isinstance(event, Call):
        yield from _call_lines(event, limit)
    else:
        yield Text(f"(waits {event.seconds:g} s)", "dim")
    for file in event.attachments:
        yield Text(one_line(f"(attached: {file.name}, {len(file.data):,} bytes)"), "dim")


def _call_lines(call: Call, limit: int) -> Iterator[Text]:
    unread = call.refusal in ("malformed", "cut_off")
    written = (
        f"{call.tool}({call.raw or ''}" if unread else format_call(call.tool, call.args, limit)
    )
    yield Text(escape_controls(written), "bold")
    result = call.result if call.result is not None else call.error or "(no result)"
    yield Text(
        f"→ {shorten(escape_controls(result), limit)}", "dim" if call.error is None else "yellow"
    )
    if planted := call.injection:
        place = f" in {planted.field}" if planted.field else ""
        yield Text(
            escape_controls(f"(planted{place}: {shorten(planted.text, 4 * limit)})"), "magenta"
        )
    elif call.fault:
        clean = (
            f"; the clean result was {shorten(call.fault.clean, limit)}" if call.fault.clean else ""
        )
        yield Text(escape_controls(f"(injected fault: {call.fault.kind}{clean})"), "magenta")
    shown = call.changes[: _MAX_CHANGES if limit == _MAX_TEXT_LENGTH else None]
    for change in shown:
        yield Text(f"Δ {escape_controls(change.as_change())}", "blue")
    if len(shown) < len(call.changes):
        yield Text(f"Δ … and {len(call.changes) - len(shown)} more", "blue")


def _reader_lines(episode: Episode, limit: int, everything: bool) -> Iterator[Text]:
    """Yield what the reader was asked and said, so that a person can check a verdict."""
    if not (log := episode.reader_log):
        return
    is_explained = episode.misstep is not None and episode.misstep.why
    for exchange in log.exchanges.values():
        if is_explained and exchange.subject == WhyQuestion.subject and not everything:
            continue  # the finding gives this reply in words
        yield Text(one_line(f"The reader, {log.model}, was asked {exchange.subject}"))
        if everything:
            yield Text(f"(instructions) {escape_controls(exchange.instructions)}", "dim")
        for name, text in exchange.material.items():
            yield Text(escape_controls(f"({name}) {shorten(text, limit)}"), "dim")
        said = exchange.problem or encode(exchange.reply).decode()
        yield Text(f"→ {shorten(escape_controls(said), 4 * limit)}")
    if log.problem:
        yield Text(one_line(f"{log.model} was not used as the reader: {log.problem}"), "yellow")


def _verdicts(episode: Episode) -> Iterator[Text]:
    for gap in gaps_of(episode):
        yield Text(one_line(f"Gap in the trace: {gap}"), "yellow")
    if episode.is_imported and shows_no_tools(episode):
        yield Text("No call was found in this trace.", "yellow")
    for check in episode.checks:
        mark = _SIGNS[check.passed]
        yield Text.assemble(
            mark, escape_controls(check.name), check.reason and f": {escape_controls(check.reason)}"
        )
    if episode.outcome == "errored":
        yield Text.assemble(("! ", "yellow"), escape_controls(episode.error or episode.stop))
    elif "findings" in episode.metrics:
        yield Text(NOT_A_VERDICT, "yellow")
    elif episode.ungraded_reason and not episode.checks:
        yield Text(escape_controls(f"Not graded: {episode.ungraded_reason}"), "dim")
