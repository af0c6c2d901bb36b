"""The part of `misstep run` that ends in a comparison."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from misstep.analysis.baselines import load_results
from misstep.analysis.decision import Question, refuse_unlike
from misstep.analysis.ranking import require_episodes
from misstep.analysis.referee import referee
from misstep.analysis.results import Results, results_to_come
from misstep.cli.compare import conclude, question_of
from misstep.cli.options import Closing, Contest
from misstep.cli.progress import run_job
from misstep.core.errors import InputError
from misstep.core.terminal import printable
from misstep.running.jobs import Prepared
from misstep.running.race import Entrant, Rules, run_many


def run_and_compare(
    suite: str, entrants: Sequence[Entrant], out: Path | None, contest: Contest, how: Closing
) -> int:
    question = question_of(contest, how)._replace(base_is_new=contest.baseline is None)
    baseline = load_results(contest.baseline) if contest.baseline else None
    rivals = len(entrants) if baseline else len(entrants) - 1
    judge = partial(referee, baseline, question)
    rules = Rules(judge, rivals) if contest.early_stop else None
    check = partial(_check, baseline, question)
    paths = run_job(lambda progress: run_many(suite, entrants, out, progress, check, rules))
    runs = [load_results(path) for path in paths]
    for run in runs:
        made = run.episodes.planned - run.episodes.missing
        tally = f"{made:,} of {run.episodes.planned:,} episodes"
        print(printable(f"{run.path}: {run.player}, {tally}"), file=sys.stderr)
    return conclude([baseline, *runs] if baseline else runs, question, how)


def _check(baseline: Results | None, question: Question, jobs: Sequence[Prepared]) -> None:
    """Refuse now what `compare` would refuse once the money is spent."""
    runs = [results_to_come(job.header, job.tasks) for job in jobs]
    if baseline is None:
        return refuse_unlike(replace(runs[0], path="the first run"), runs[1:], question)
    if not baseline.complete:
        raise InputError(f"{baseline.path} is incomplete, so it cannot be a baseline")
    if question.profile:
        require_episodes(Path(baseline.path))
    return refuse_unlike(baseline, runs, question)
