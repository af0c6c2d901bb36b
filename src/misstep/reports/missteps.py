"""What went wrong in a run, for a terminal: each failure, their causes, and the errors."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from misstep.analysis.records import Cause, Summary
from misstep.core.records import Episode
from misstep.core.values import counted, shorten
from misstep.reports.quoting import Quoted
from misstep.reports.text import episode_label, failure_reason, one_line, with_interval

_LONGEST_REASON, _LONGEST_ERROR = 200, 400
_MOST_ERRORS = 5


def _heading(text: str) -> Text:
    return Text(text, "bold")


def _indented(text: str, style: str = "") -> RenderableType:
    return Padding(Quoted(Text(one_line(text), style)), (0, 0, 0, 2), expand=False)


def failures_in_brief(title: str, episodes: Iterable[Episode]) -> RenderableType:
    """A line for each."""
    table = Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
    for episode in episodes:
        misstep = episode.misstep
        step = f"step {misstep.event}{_blamed(misstep.blame)}: " if misstep else ""
        reason = one_line(shorten(failure_reason(episode), _LONGEST_REASON))
        is_likely = misstep and misstep.certainty == "likely"
        table.add_row(
            Text.assemble(("✗ ", "red"), episode_label(episode)),
            Quoted(Text.assemble((step, "dim"), reason, (" (likely)" if is_likely else "", "dim"))),
        )
    return Group(_heading(title), table)


def failures_in_full(title: str, episodes: Iterable[Episode], left_out: int = 0) -> RenderableType:
    lines = [line for episode in episodes for line in _failure(episode)]
    if left_out:
        lines.append(Text(f"… and {left_out:,} more; `misstep report --all` lists them", "dim"))
    return Group(_heading(title), *lines)


def _failure(episode: Episode) -> Iterator[RenderableType]:
    head = Text.assemble(("✗ ", "red"), (episode_label(episode), "bold"))
    if misstep := episode.misstep:
        kind = one_line(f"{misstep.category}: {misstep.kind}")
        certainty = f" ({misstep.certainty})" if misstep.certainty else ""
        head.append(f"  step {misstep.event}, {kind}{_blamed(misstep.blame)}{certainty}", "dim")
    yield head
    yield Quoted(Text(one_line(failure_reason(episode))), from_first_line=True)


def _blamed(blame: str) -> str:
    return "" if blame == "agent" else f", blame: {blame}"


def causes_in_brief(causes: list[Cause], with_examples: bool) -> RenderableType:
    lines: list[RenderableType] = []
    for cause, following in zip_longest(causes, causes[1:]):
        lines.append(_cause_title(cause))
        if with_examples:
            lines.append(_example(cause))
        if following is None or following.remedy != cause.remedy:
            lines.append(_indented(f"Remedy: {cause.remedy}.", "dim"))
    return Group(_heading("Commonest missteps"), *lines)


def causes_in_full(summary: Summary, most: int | None) -> RenderableType:
    shown = summary.causes[:most]
    lines: list[RenderableType] = []
    for cause in shown:
        reach = f"Success could reach {with_interval('', cause.success_if_fixed)}."
        lines += [_cause_title(cause), _example(cause)]
        lines.append(_indented(f"Remedy: {cause.remedy}. {reach}"))
    if rest := sum(summary.missteps.values()) - sum(cause.failures for cause in shown):
        lines.append(Text(f"… and {counted(rest, 'failure')} in smaller groups", "dim"))
    if own := summary.metrics.get("agent_success"):
        figure = with_interval("", own)
        lines.append(Text(f"Success without the failures that are not the agent's: {figure}"))
    return Group(_heading("Commonest missteps"), *lines)


def _cause_title(cause: Cause) -> Quoted:
    proof = f"{cause.confirmed:,} confirmed" if cause.confirmed else "likely"
    title = Text.assemble(
        (counted(cause.failures, "failure"), "red"),
        f": {one_line(cause.title)}",
        (f" ({proof}{_blamed(cause.blame)})", "dim"),
    )
    return Quoted(title)


def _example(cause: Cause) -> RenderableType:
    reason = shorten(cause.reason, _LONGEST_REASON)
    return _indented(f"In {episode_label(cause.example)}: {reason}")


def errors(episodes: Iterable[Episode]) -> RenderableType:
    """Episodes with one error share a line."""
    counts, first = Counter[str](), dict[str, str]()
    for episode in episodes:
        error = shorten(one_line(failure_reason(episode)), _LONGEST_ERROR)
        counts[error] += 1
        first.setdefault(error, episode_label(episode))
    lines = [_heading("Errored, so neither passed nor failed")]
    for error, count in counts.most_common(_MOST_ERRORS):
        others = f" and {count - 1:,} more" if count > 1 else ""
        lines.append(Text.assemble(("! ", "yellow"), (first[error] + others, "bold"), f": {error}"))
    return Group(*map(Quoted, lines))
