"""Refusing a rule whose value no call could have, since it would forbid nothing."""

from misstep.core.arguments import Reading
from misstep.core.parameters import properties
from misstep.core.values import Json, brief
from misstep.core.world import ToolSpec


def misfit(spec: ToolSpec, name: str, value: Json) -> str | None:
    """Why the tool could never take this value for this argument, if that is so."""
    from misstep.worlds.schemas import Validator  # slow to import, and most suites need none

    root = spec.parameters
    reading = Reading(root)
    taken = reading.of(value, properties(root).get(name))
    for text, wanted in reading.unread:
        return f"{spec.name} cannot take this {name}: {brief(text)} is not a {wanted}"
    kept = ("properties", "$defs", "definitions", "$schema")
    validator = Validator({key: root[key] for key in kept if key in root})
    problem = validator.problem({name: value}) and validator.problem({name: taken})
    return f"{spec.name} cannot take this {problem}" if problem else None
