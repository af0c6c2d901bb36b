"""The public surface only grows. `public.txt` pins it; add a line for each thing that is added."""

import dataclasses
import inspect
from pathlib import Path

import misstep
from misstep.cli import COMMANDS, build_app
from misstep.core.settings import Settings
from misstep.episodes.suite import ENGINE_OPTIONS


def python_names():
    for name in misstep.__all__:
        thing = getattr(misstep, name)
        yield f"misstep.{name}"
        if inspect.isfunction(thing):
            yield from (f"misstep.{name}({p})" for p in inspect.signature(thing).parameters)
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            if not member.startswith("_"):
                parameters = (
                    inspect.signature(value).parameters if inspect.isfunction(value) else ()
                )
                yield f"misstep.{name}.{member}({', '.join(list(parameters)[1:])})".removesuffix(
                    "()"
                )
    yield from (f"misstep.run({field.name})" for field in dataclasses.fields(Settings))


def flags():
    app = build_app()
    for command in COMMANDS:
        yield f"misstep {command}"
        for argument in app[command].assemble_argument_collection():
            if argument.parse and not argument.children:
                yield from (f"misstep {command} {n}" for n in argument.names if n.startswith("-"))
    yield from (f"misstep run -o {key}" for key in ENGINE_OPTIONS)


def surface():
    return sorted({*python_names(), *flags()})


def test_the_public_names_and_flags_are_the_pinned_ones():
    pinned = Path(__file__).with_name("public.txt").read_text().splitlines()
    now = surface()
    assert [name for name in pinned if name not in now] == [], "users' programs would break"
    assert [name for name in now if name not in pinned] == [], "add these to public.txt"
