"""The public surface only grows. `public.txt` pins it; add a line for each thing that is added."""

import dataclasses
import inspect
import re
from pathlib import Path

import misstep
from misstep import plugin
from misstep.agents.programs.context import Result, Tool
from misstep.api import Step
from misstep.cli import COMMANDS, build_app
from misstep.core.settings import USER_SETTINGS
from misstep.features import OPTION_GROUPS
from misstep.suites.suite_file import SuiteFileOptions

PLUGIN_PAGE = Path(__file__).parents[2] / "docs" / "reference" / "plugins.md"


def keywords(name, function):
    """Each parameter that a caller may name, with its place if it may also be positional."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        if parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name})"
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({place}: {parameter.name})"


def members(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from keywords(name, thing)
    elif inspect.isclass(thing):
        for member, value in vars(thing).items():
            if not member.startswith("_"):
                yield from members(f"{name}.{member}", value)


def python_names():
    for name in misstep.__all__:
        yield from members(f"misstep.{name}", getattr(misstep, name))
    for made_by_users in (misstep.Environment, misstep.State):
        yield from keywords(f"misstep.{made_by_users.__name__}", made_by_users)
    for returned in (Result, Step, Tool):
        yield from (f"{returned.__name__}.{field.name}" for field in dataclasses.fields(returned))
    yield from (f"misstep.run({name})" for name in USER_SETTINGS)


def plugin_names():
    """The members that the manual lists for each type of `misstep.plugin`."""
    table = PLUGIN_PAGE.read_text(encoding="utf-8").partition("## The types")[2]
    listed = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", table, re.MULTILINE))
    assert sorted(listed) == plugin.__all__
    for name, cell in listed.items():
        yield f"misstep.plugin.{name}"
        kind = getattr(plugin, name)
        for member in re.findall(r"`(\w+)`", cell):
            assert hasattr(kind, member) or member in kind.__annotations__, (name, member)
            yield f"misstep.plugin.{name}.{member}"


def flags():
    app = build_app()
    for command in COMMANDS:
        yield f"misstep {command}"
        arguments = app[command].assemble_argument_collection(
            default_parameter=app.default_parameter
        )
        for argument in arguments:
            if argument.parse and not argument.children:
                yield from (f"misstep {command} {n}" for n in argument.names if n.startswith("-"))
    for group in (*OPTION_GROUPS, SuiteFileOptions):
        yield from (f"misstep run -o {option.name}" for option in group.describe())


def surface():
    return sorted({*python_names(), *plugin_names(), *flags()})


def test_the_public_names_and_flags_are_the_pinned_ones():
    pinned = Path(__file__).with_name("public.txt").read_text().splitlines()
    now = surface()
    assert [name for name in pinned if name not in now] == [], "users' programs would break"
    assert [name for name in now if name not in pinned] == [], "add these to public.txt"
