"""`misstep compare`, and the comparison that `misstep run` can end with."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from misstep.analysis.decision import ComparisonConfig, decide, early_stopping, require_comparable
from misstep.analysis.gate import Gate
from misstep.analysis.ranking import find_profile, require_episodes
from misstep.analysis.results import RunResults, load_results, planned_results
from misstep.analysis.tables import compared_tables
from misstep.cli.options import CompareOptions, OutputOptions, RunCompareOptions
from misstep.cli.output import print_json, print_sections, run_with_progress, write_bytes
from misstep.cli.process import DONE, GATE_FAILED, INCOMPLETE
from misstep.cli.tables import print_tables, table_request
from misstep.core.errors import InputError
from misstep.core.terminal import printable
from misstep.core.values import well_formed
from misstep.reports.comment import comment, with_short_names
from misstep.reports.comparison import alerts, decision_sections
from misstep.reports.junit import decision_junit
from misstep.runner.multi_run import EarlyStopping, RunConfig, run_many
from misstep.runner.run import PreparedRun


def compare(
    base: Path,
    /,
    *candidates: Path,
    trend: bool = False,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    comparing: CompareOptions | None = None,
    output: OutputOptions | None = None,
) -> int:
    """Compare runs task by task, and gate a release.

    Args:
        base: A run file, or a baseline from `misstep report --save-baseline`.
        candidates: The runs to hold against it.
        trend: Take the runs as a series, oldest first, and test its slope.
        everything: List every task that regressed or improved.
    """
    if not candidates:
        raise InputError("name a base and at least one candidate: misstep compare BASE CANDIDATE")
    output = output or OutputOptions()
    config = _comparison_config(comparing or CompareOptions(), output)._replace(trend=trend)
    return _print_comparison(
        [load_results(path) for path in (base, *candidates)], config, output, everything
    )


def run_and_compare(
    suite: str,
    configs: Sequence[RunConfig],
    out: Path | None,
    comparing: RunCompareOptions,
    output: OutputOptions,
) -> int:
    """Make the runs, compare them with the baseline or the first, and return the exit status."""
    config = _comparison_config(comparing, output)._replace(base_is_new=comparing.baseline is None)
    baseline = load_results(comparing.baseline) if comparing.baseline else None
    rivals = len(configs) if baseline else len(configs) - 1
    should_stop = partial(early_stopping, baseline, config)
    stopping = EarlyStopping(should_stop, rivals) if comparing.early_stop else None
    check = partial(_check_comparable, baseline, config)
    paths = run_with_progress(
        lambda progress: run_many(suite, configs, out, progress, check, stopping)
    )
    runs = [load_results(path) for path in paths]
    for run in runs:
        made = run.episodes.planned - run.episodes.missing
        tally = f"{made:,} of {run.episodes.planned:,} episodes"
        print(printable(f"{run.path}: {run.player}, {tally}"), file=sys.stderr)
    return _print_comparison([baseline, *runs] if baseline else runs, config, output)


def _comparison_config(comparing: CompareOptions, output: OutputOptions) -> ComparisonConfig:
    against_base = comparing.gate or comparing.margin is not None
    return ComparisonConfig(
        gate=Gate(against_base, comparing.margin, output.bounds, output.allow_missing),
        keep_changed=comparing.keep_changed,
        strict=comparing.strict,
        profile=find_profile(comparing.profile) if comparing.profile else None,
        volume=output.volume,
    )


def _print_comparison(
    runs: Sequence[RunResults],
    config: ComparisonConfig,
    output: OutputOptions,
    everything: bool = False,
) -> int:
    """Print the comparison and return the exit status."""
    runs = with_short_names(runs) if output.markdown else runs
    decision = decide(runs, config)
    if not output.junit:
        decision.tables = compared_tables(runs, table_request(output))
    if output.as_json:
        print_json(decision)
    elif output.csv:
        print_tables(decision.tables, output)
    elif output.junit:
        write_bytes(decision_junit(decision))
    elif output.markdown:
        write_bytes(well_formed(comment(decision, runs, config, everything)).encode())
    else:
        *details, verdicts = decision_sections(decision, everything)
        print_sections(details, output)
        print_tables(decision.tables, output)
        print_sections([verdicts], output)
    sys.stdout.flush()
    if output.as_json or output.junit or output.markdown or output.csv:  # a CI log must say why too
        for line in alerts(decision):
            print(printable(line), file=sys.stderr)
    if not decision.complete:
        return INCOMPLETE
    return GATE_FAILED if decision.failed else INCOMPLETE if decision.undecided else DONE


def _check_comparable(
    baseline: RunResults | None, config: ComparisonConfig, jobs: Sequence[PreparedRun]
) -> None:
    """Raise now what `compare` would raise once the money is spent."""
    runs = [planned_results(job.header, job.tasks) for job in jobs]
    if baseline is None:
        return require_comparable(replace(runs[0], path="the first run"), runs[1:], config)
    if not baseline.complete:
        raise InputError(f"{baseline.path} is incomplete, so it cannot be a baseline")
    if config.profile:
        require_episodes(Path(baseline.path))
    return require_comparable(baseline, runs, config)
