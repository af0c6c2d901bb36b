"""The part of `misstep run` that ends in a comparison."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from misstep.analysis.floors import breaches
from misstep.analysis.referee import referee
from misstep.analysis.results import Results, load_results, short_fingerprint
from misstep.cli.compare import conclude, question_of
from misstep.cli.options import Closing, Contest
from misstep.cli.progress import run_job
from misstep.cli.status import DONE, GATE_FAILED
from misstep.core.errors import InputError
from misstep.core.values import inert
from misstep.running.jobs import Prepared
from misstep.running.race import Entrant, Rules, run_many


def run_and_compare(
    suite: str, entrants: Sequence[Entrant], out: Path | None, contest: Contest, how: Closing
) -> int:
    question = question_of(contest, how)
    baseline = load_results(contest.baseline) if contest.baseline else None
    rivals = len(entrants) - (baseline is None)
    judge = partial(referee, baseline, contest.keep_changed)
    rules = Rules(judge, rivals) if contest.early_stop else None
    check = partial(_check_baseline, baseline, contest) if baseline else None
    paths = run_job(lambda progress: run_many(suite, entrants, out, progress, rules, check))
    runs = [load_results(path) for path in paths]
    for run in runs:
        made = run.episodes.planned - run.episodes.missing
        tally = f"{made:,} of {run.episodes.planned:,} episodes"
        print(inert(f"{run.path}: {run.player}, {tally}"), file=sys.stderr)
    status = conclude([baseline, *runs] if baseline else runs, question, how)
    if status == DONE and baseline is None and how.bounds.are_set:  # the base is a new run too
        for problem in breaches(runs[0], how.bounds):
            print(inert(f"Floor failed for {runs[0].player}: {problem}."), file=sys.stderr)
            status = GATE_FAILED
    return status


def _check_baseline(baseline: Results, contest: Contest, job: Prepared) -> None:
    """Refuse now what `compare` would refuse once the money is spent."""
    if not baseline.complete:
        raise InputError(f"{baseline.path} is incomplete, so it cannot be a baseline")
    stored = {
        task: baseline.tasks[task].fingerprint for task in job.tasks if task in baseline.tasks
    }
    same = [t for t, mark in stored.items() if mark in ("", short_fingerprint(job.tasks[t]))]
    if not (stored if contest.keep_changed else same):
        hint = "; all have changed, and --keep-changed pairs them by id" * bool(stored)
        raise InputError(f"{job.suite.name} and {baseline.path} have no task in common{hint}")
