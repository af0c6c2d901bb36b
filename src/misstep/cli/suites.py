"""`misstep suites`."""

from misstep.cli.options import AsJson
from misstep.cli.output import display, print_json
from misstep.reports.terminal import plain_table
from misstep.suites.find import registered_suites


def suites(*, as_json: AsJson = False) -> None:
    """List the suites that can be run by name."""
    found = registered_suites()
    if as_json:
        print_json(
            {"suites": [{"name": name, "description": text} for name, text in found.items()]}
        )
        return
    table = plain_table("Suite", "About")
    for name, about in found.items():
        table.add_row(name, about)
    display(table)
