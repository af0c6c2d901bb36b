"""`misstep audit`."""

from collections import defaultdict
from collections.abc import Iterator

from misstep.authoring.audit.findings import Audit
from misstep.authoring.audit.job import audit_suite
from misstep.cli.options import AsJson, DataFolder, SuiteOptions, parse_options
from misstep.cli.output import print_json
from misstep.cli.quiet import prints_to_stderr
from misstep.cli.status import DONE, GATE_FAILED
from misstep.core.settings import Settings
from misstep.core.terminal import printable
from misstep.core.values import counted, shorten
from misstep.reports.text import one_line
from misstep.running.loops import run_to_end
from misstep.suites.find import load_suite

SHOWN = 10  # findings of one kind


def audit(
    suite: str = "shop",
    /,
    *,
    task: tuple[str, ...] = (),
    limit: int | None = None,
    seed: int = 0,
    faults: str | None = None,
    data: DataFolder = None,
    option: SuiteOptions = None,
    as_json: AsJson = False,
) -> int:
    """Find the tasks of a suite that cannot be trusted. Exits with 1 if there are any.

    Args:
        suite: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
        task: Audit only this task. Repeatable.
        limit: Audit only the first N tasks.
        seed: Seeds everything that is left to chance.
        faults: Also play the reference under each of these conditions, as in P1,P3.
    """
    options = parse_options(option)
    settings = Settings(
        task=task, limit=limit, seed=seed, faults=faults, data=data, options=options
    )
    with prints_to_stderr():
        report = run_to_end(audit_suite(load_suite(suite, settings), settings))
    if as_json:
        print_json(report)
    else:
        print(*map(printable, [*_findings(report), *_figures(report)]), sep="\n")
    return GATE_FAILED if report.findings else DONE


def _findings(report: Audit) -> Iterator[str]:
    by_kind = defaultdict(list)
    for finding in report.findings:
        by_kind[finding.kind].append(finding)
    for kind, findings in by_kind.items():
        yield f"{kind}: {counted(len(findings), 'finding')}"
        yield from ("  " + one_line(f"{f.task}: {f.reason}") for f in findings[:SHOWN])
        if len(findings) > SHOWN:
            yield f"  and {len(findings) - SHOWN:,} more, which --json lists"
        yield ""


def _figures(report: Audit) -> Iterator[str]:
    faulty, mutants = len({finding.task for finding in report.findings}), report.mutants
    verdict = f"{faulty:,} cannot be trusted" if faulty else "nothing found"
    yield f"{report.suite}: {counted(report.tasks, 'task')} audited; {verdict}."
    if mutants.share is None:
        yield "No mutant was tried: that takes a reference which passes, and makes a write."
    else:
        yield f"Mutants caught: {mutants.caught:,} of {mutants.tried:,} ({mutants.share:.1%})."
    if (difference := report.detectable_difference) is None:
        yield "So few tasks cannot show a difference between two agents."
    else:
        points = counted(max(round(100 * difference), 1), "point")
        yield f"The smallest difference that it can detect is {points}."
    for skipped in report.skipped:
        named = shorten(one_line(", ".join(skipped.tasks)), 60)
        yield f"Not done for {counted(len(skipped.tasks), 'task')} ({named}): {skipped.reason}"
