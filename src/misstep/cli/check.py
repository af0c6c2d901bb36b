"""`misstep check`."""

import dataclasses
from typing import Annotated

from cyclopts import Parameter
from rich.table import Column, Table
from rich.text import Text

from misstep.cli.options import AsJson
from misstep.cli.output import display, print_json
from misstep.cli.quiet import prints_to_stderr
from misstep.cli.status import DONE, GATE_FAILED
from misstep.core.settings import Settings
from misstep.core.values import counted
from misstep.models.endpoint_check import EndpointReport, check_endpoint
from misstep.reports.text import dollars, one_line
from misstep.running.loops import run_to_end

_SETTINGS = (
    "^(settings|model|base_url|api_key_env|header|extra|temperature|max_tokens|reasoning_effort"
    "|price)$"
)
_STATUSES = {
    "works": Text("works", "green"),
    "fails": Text("fails", "red"),
    "unknown": Text("could not tell", "yellow"),
}


def check(
    *,
    settings: Annotated[Settings | None, Parameter(name="*", parse=_SETTINGS)] = None,
    request_timeout: float = 60,
    as_json: AsJson = False,
) -> int:
    """Send a model five small requests, and say what works. Exit with 1 if a run would not.

    Args:
        request_timeout: Seconds of silence after which a request is given up.
    """
    chosen = dataclasses.replace(settings or Settings(), request_timeout=request_timeout)
    with prints_to_stderr():
        report = run_to_end(check_endpoint(chosen))
    if as_json:
        print_json(report)
    else:
        _print(report)
    return DONE if report.usable else GATE_FAILED


def _print(report: EndpointReport) -> None:
    columns = Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold")
    table = Table.grid(*columns, padding=(0, 2))
    for found in report.checks:
        name = found.name.replace("_", " ").capitalize()
        table.add_row(name, _STATUSES[found.status], Text(one_line(found.detail)))
    display(table)
    print()
    for note in report.notes:
        print(f"Note: {one_line(note)}")
    if report.input_tokens or report.output_tokens:
        tokens = f"{report.input_tokens:,} tokens in and {report.output_tokens:,} out"
        cost = "an unknown cost" if report.cost is None else dollars(report.cost)
        print(f"The check took {counted(report.replies, 'request')}, {tokens}, and {cost}.")
    print(_conclusion(report))


def _conclusion(report: EndpointReport) -> str:
    if not report.usable:
        return "A run would not work."
    if any(found.required and found.status == "unknown" for found in report.checks):
        return "Nothing that a run needs has failed, but not all of it was seen to work."
    return "A run would work."
