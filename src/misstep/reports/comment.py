"""A comparison as a pull-request comment: the gate's result, what regressed and why, then cost."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from misstep.analysis.agent_setup import AgentSetup, edited_files, prompt_name, setup_diff
from misstep.analysis.comparison import CandidateRun, ComparedRun
from misstep.analysis.decision import ComparisonConfig, Decision
from misstep.analysis.gate import Gate, short_list
from misstep.analysis.regressions import Regression, regressions, typical_failure, unpassed_rows
from misstep.analysis.results import RunResults, setup_of
from misstep.analysis.settling import as_sentence
from misstep.core.records import NO_FAULT, Episode
from misstep.core.secrets import masked, without_credentials
from misstep.core.summary import Row
from misstep.core.task import EpisodeKey, variant_id
from misstep.core.values import counted
from misstep.reports import comparison
from misstep.reports.excerpts import folded_transcript, short_diff
from misstep.reports.finding import finding_lines
from misstep.reports.formatting import abridge, episode_label
from misstep.reports.ranking import ranking_section
from misstep.reports.sections import ReportSection, escape_markdown, markdown_body, markdown_list
from misstep.reports.tables import table_sections
from misstep.runner.runfile import RunFile, is_run_file

# GitHub refuses a comment of over 65,536 characters. This leaves room for a marker and a link.
MAX_COMMENT_BYTES = 60_000

_NOTICE_BYTES = 500
_MAX_LINE_LENGTH = 600
_FIRST_CAUSES = 10
_FIRST_TRANSCRIPTS = 3
_MAX_OTHER_EPISODES = 10


class Rank(IntEnum):
    """What a part of the comment holds. The last are the first to go if it is too long."""

    RESULT = auto()
    FIGURES = auto()
    CAUSE = auto()
    COST = auto()
    CHANGES = auto()
    OTHER_EPISODES = auto()
    LATER_CAUSE = auto()
    TRANSCRIPT = auto()
    DETAIL = auto()
    LATER_TRANSCRIPT = auto()


_NOUNS = {
    Rank.CAUSE: "regressed task",
    Rank.LATER_CAUSE: "regressed task",
    Rank.TRANSCRIPT: "transcript",
    Rank.LATER_TRANSCRIPT: "transcript",
}


class Part(NamedTuple):
    """Markdown that is kept or dropped whole. Parts in a row share their heading."""

    rank: Rank
    heading: str
    markdown: str


def with_short_names(runs: Sequence[RunResults]) -> list[RunResults]:
    """Name by its file each run that has no label, and whose model and agent another has too."""
    uses = Counter(run.played_by or run.player for run in runs)
    files = Counter(Path(run.path).name for run in runs)

    def named(run: RunResults) -> RunResults:
        if run.played_by or uses[run.player] == 1:
            return run
        file = Path(run.path).name
        return replace(run, player=file if files[file] == 1 else run.path, played_by=run.player)

    return list(map(named, runs))


def comment(
    decision: Decision, runs: Sequence[RunResults], config: ComparisonConfig, everything: bool
) -> str:
    """Return the comment on a decision. `runs` are those that it was made of, the base first."""
    base, *others = runs
    pairs = list(zip(decision.candidates, others, strict=True))
    is_alone = len(others) == 1
    whose = {each.run: "" if is_alone else f" with {each.player}" for each in decision.candidates}
    parts = [*_results(decision, config.gate), *_figures(decision, runs)]
    for each, run in pairs:
        worse = regressions(each, base, run, config.keep_changed)
        parts += _failures(each, worse, whose[each.run])
    parts += _section_parts(Rank.COST, [comparison.effort_section(decision)])
    before = setup_of(base)
    for each, run in pairs:
        if changes := "\n\n".join(_changes(before, setup_of(run))):
            parts.append(Part(Rank.CHANGES, f"Prompts and tools{whose[each.run]}", changes))
    details = [
        comparison.shifts_section(each, f"Other changes{whose[each.run]}", everything)
        for each in decision.candidates
    ]
    if len(others) > 1 or decision.trend or config.volume:
        details.append(comparison.standings_section(decision))
    if decision.ranking:
        details.append(ranking_section(decision.ranking))
    parts += _section_parts(Rank.DETAIL, [*details, *table_sections(decision.tables)])
    title = f"## {_outcome(decision)}: {_inline(decision.base.suite)}"
    return _fitted(title, parts)


def _fitted(title: str, parts: Sequence[Part]) -> str:
    """Join as many parts as fit, the most important first, and say what is left out."""
    room, kept, headings = MAX_COMMENT_BYTES - _NOTICE_BYTES - _size(title), set(), {""}
    for place, part in sorted(enumerate(parts), key=lambda each: each[1].rank):
        room -= _size(part.markdown)
        if part.heading not in headings:
            room -= _size(_heading(part))
        if room < 0:
            break
        kept.add(place)
        headings.add(part.heading)
    blocks, heading, dropped = [title], "", Counter[str]()
    for place, part in enumerate(parts):
        if place in kept:
            if part.heading != heading:
                blocks.append(_heading(part))
            blocks.append(part.markdown)
            heading = part.heading
        else:
            dropped[_NOUNS.get(part.rank, "section")] += 1
    if dropped:
        what = ", ".join(counted(count, noun) for noun, count in dropped.items())
        blocks.append(
            f"*Left out to fit GitHub's size limit: {what}. "
            "`misstep compare --all` and `misstep view` show the rest.*"
        )
    return "\n\n".join(blocks) + "\n"


def _size(block: str) -> int:
    return len(block.encode(errors="surrogatepass")) + len("\n\n")


def _heading(part: Part) -> str:
    return f"### {_inline(part.heading)}"


def _inline(text: str) -> str:
    return escape_markdown(abridge(masked(text), _MAX_LINE_LENGTH))


def _bullets(lines: Iterable[str]) -> str:
    return markdown_list(abridge(masked(line), _MAX_LINE_LENGTH) for line in lines)


def _section_parts(rank: Rank, sections: Iterable[ReportSection]) -> list[Part]:
    return [Part(rank, each.title, body) for each in sections if (body := markdown_body(each))]


def _outcome(decision: Decision) -> str:
    if decision.failed:
        return "Gate failed"
    if decision.undecided:
        return "Gate cannot tell"
    if not decision.complete:
        return "Incomplete"
    return "Gate passed" if any(side.gate for side in decision.sides) else "Compared, with no gate"


def _results(decision: Decision, gate: Gate) -> Iterator[Part]:
    """Yield the gate's reasons for each run that it judged, the worst result first."""
    judged = [(side, side.gate) for side in decision.sides if side.gate]
    for side, result in sorted(judged, key=lambda each: (each[1].passed, each[1].undecided)):
        lines = [as_sentence(why) for why in result.reasons or _grounds(gate, side)]
        word = "passed" if result.passed else "cannot be judged" if result.undecided else "failed"
        name = _inline(side.player) if len(decision.sides) > 2 or len(judged) > 1 else ""
        lead = f"**{name or 'The candidate'}** {word}, because:"
        yield Part(Rank.RESULT, "", f"{lead}\n\n{_bullets(lines)}")


def _grounds(gate: Gate, side: ComparedRun) -> Iterator[str]:
    """Yield what a run that passed was held to."""
    if gate.against_base and isinstance(side, CandidateRun):
        yield "it is not shown to be worse than the base, and no critical task regressed"
        if gate.margin is not None:
            yield f"a drop of {gate.margin * 100:g} points is ruled out"
    if gate.bounds.are_set:
        yield "it is within the floors and ceilings"


def _figures(decision: Decision, runs: Sequence[RunResults]) -> Iterator[Part]:
    """Yield the success rates and verdicts, who played each run, and any warning."""
    is_alone, players = len(decision.candidates) == 1, dict[str, list[str]]()
    for side, run in zip(decision.sides, runs, strict=True):
        if run.played_by:
            players.setdefault(run.played_by, []).append(side.player)
    lines = [f"The base is {decision.base.player}."]
    for player, names in players.items():
        whose = "every run" if len(names) == len(runs) else short_list(names)
        lines.append(f"Model and agent of {whose}: {player}.")
    lines += comparison.verdict_lines(decision, "the candidate" if is_alone else "")
    for each in decision.candidates:
        whose = "" if is_alone else f"{each.player}: "
        lines += [whose + line for line in comparison.caveat_lines(each)]
    table = markdown_body(comparison.verdict_table(decision))
    yield Part(Rank.FIGURES, "", f"{table}\n\n{_bullets(lines)}")


def _failures(found: CandidateRun, worse: Sequence[Regression], whose: str) -> Iterator[Part]:
    """Yield each regressed task with its cause and transcript, and what else did not pass."""
    heading = f"{counted(len(worse), 'task')} regressed{whose}"
    if not is_run_file(path := Path(found.run)):
        for place, each in enumerate(worse):
            failed = ", ".join(each.after.missteps) or "its checks"
            yield _cause(place, heading, each, [f"Failed on {failed}; a baseline keeps no steps."])
        return
    with closing(RunFile(path)) as run:
        rows = unpassed_rows(run.rows())
        for place, each in enumerate(worse):
            row = typical_failure(each, rows.get(each.task, ()))
            episode = _read(run, row) if row else None
            yield _cause(place, heading, each, _finding(episode) if episode else [])
            if episode and episode.events:
                rank = Rank.TRANSCRIPT if place < _FIRST_TRANSCRIPTS else Rank.LATER_TRANSCRIPT
                yield Part(rank, heading, folded_transcript(episode))
        if not found.complete or (found.gate and not found.gate.passed):
            others = _other_rows(rows, {each.task for each in worse})
            if lines := list(_episode_lines(run, others)):
                heading = f"Other episodes that did not pass{whose}"
                yield Part(Rank.OTHER_EPISODES, heading, _bullets(lines))


def _read(run: RunFile, row: Row) -> Episode | None:
    return masked(run.episode(EpisodeKey.of(row)))


def _finding(episode: Episode) -> list[str]:
    return [without_credentials(line) for line in finding_lines(episode) if line]


def _cause(place: int, heading: str, worse: Regression, lines: Sequence[str]) -> Part:
    before, after = worse.before, worse.after
    name = _inline(variant_id(worse.task, unfamiliar=after.unfamiliar))
    remarks = {
        "critical": worse.is_critical,
        f"under {_inline(after.faults)}": after.faults != NO_FAULT,
        "tried a forbidden action": worse.is_newly_forbidden,
    }
    notes = ", ".join(remark for remark, holds in remarks.items() if holds)
    title = f"**{name}** ({notes})" if notes else f"**{name}**"
    counts = f"passed {before.passed} of {before.graded}, now {after.passed} of {after.graded}"
    rank = Rank.CAUSE if place < _FIRST_CAUSES else Rank.LATER_CAUSE
    return Part(rank, heading, f"{title}: {counts}\n\n{_bullets(lines)}".rstrip())


def _other_rows(rows: dict[str, list[Row]], shown: set[str]) -> list[Row]:
    """Return one episode for each task and outcome, but the failures that have been shown.

    Those that errored or are unclear come first, since they are why a gate cannot tell.
    """
    found: dict[tuple[str, str], Row] = {}
    for task, unpassed in rows.items():
        for row in unpassed:
            if row.outcome != "failed" or task not in shown:
                found.setdefault((task, row.outcome), row)
    return sorted(found.values(), key=lambda row: row.outcome == "failed")


def _episode_lines(run: RunFile, rows: Sequence[Row]) -> Iterator[str]:
    for row in rows[:_MAX_OTHER_EPISODES]:
        if episode := _read(run, row):
            yield f"{episode_label(episode)}, {episode.standing}. {'; '.join(_finding(episode))}"
    if len(rows) > _MAX_OTHER_EPISODES:
        yield f"And {len(rows) - _MAX_OTHER_EPISODES:,} more."


def _changes(old: AgentSetup | None, new: AgentSetup | None) -> Iterator[str]:
    """Yield a diff of the prompts and tools, and say what the runs do not know of them."""
    if old is None or new is None:
        yield "This baseline holds no prompt or tools. Save it again to see what changes in them."
        return
    old, new = masked(old), masked(new)
    if parts := list(setup_diff(old, new)):
        yield short_diff(parts)
    lines = []
    known = {
        f"the {prompt_name(old, new)}": old.prompt is not None and new.prompt is not None,
        "the tools' definitions": any(old.tools.values()) and any(new.tools.values()),
    }
    if not parts and (same := [what for what, is_known in known.items() if is_known]):
        lines.append(f"No change was seen in {' or '.join(same)}.")
    if (parts or any(known.values())) and (unknown := [w for w in known if not known[w]]):
        lines.append(f"The runs do not both record {' or '.join(unknown)}.")
    if old.rare_lines or new.rare_lines:
        lines.append("Lines of the prompt that only one episode was sent are not compared.")
    if files := edited_files(old, new):
        lines.append(f"Edited: {short_list(files)}.")
    if lines:
        yield _bullets(lines)
