"""`misstep tools`."""

from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from misstep.cli.options import AsJson, DataFolder, SuiteOptions, parse_options
from misstep.cli.output import display, print_json
from misstep.cli.quiet import prints_to_stderr
from misstep.core.manuals import read_manual
from misstep.core.settings import Settings
from misstep.core.values import JsonObject, counted
from misstep.core.world import ToolSpec
from misstep.reports.openapi import openapi_document
from misstep.reports.terminal import plain_table
from misstep.reports.text import one_line
from misstep.suites.find import load_suite


def tools(
    suite: str = "shop",
    /,
    *,
    data: DataFolder = None,
    option: SuiteOptions = None,
    as_json: AsJson = False,
    openapi: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """List a suite's tools. With --json, each comes with its full schema.

    Args:
        suite: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
        openapi: Print them as an OpenAPI 3.1 document, with examples and error meanings.
    """
    with prints_to_stderr():
        loaded = load_suite(suite, Settings(data=data, options=parse_options(option)))
    source = loaded.source
    if openapi:
        print_json(openapi_document(loaded.name, source.tools))
        return
    if as_json:
        print_json({"tools": list(map(_described, source.tools.values())), "world": source.kind})
        return
    table = plain_table("Tool", "", "Description")
    for spec in source.tools.values():
        marks = ["writes"] * spec.writes + ["user's"] * (spec.actor == "user")
        purpose = one_line(read_manual(spec.description).purpose)
        table.add_row(Text(_signature(spec)), ", ".join(marks), Text(purpose))
    display(table)
    print(f"\n{counted(len(source.tools), 'tool')}, in a {source.kind} world.")


def _described(spec: ToolSpec) -> JsonObject:
    fields = ("name", "description", "parameters", "writes", "actor")
    return {name: getattr(spec, name) for name in fields}


def _signature(spec: ToolSpec) -> str:
    required = spec.parameters.get("required", ())
    names = (name + "?" * (name not in required) for name in spec.parameters.get("properties", {}))
    return one_line(f"{spec.name}({', '.join(names)})")
