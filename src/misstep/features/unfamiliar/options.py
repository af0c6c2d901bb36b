"""Reading `-o unfamiliar=…`."""

from typing import Any, Literal, NamedTuple, get_args

from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings

DocsLevel = Literal["full", "vague", "stale", "none"]


class ToolChanges(NamedTuple):
    names: Literal["same", "synonyms", "opaque"] = "same"
    parameters: bool = False
    shapes: bool = False
    docs: DocsLevel = "full"
    examples: int | None = None  # None keeps the tool's own
    alone: bool = False  # each task is played in disguise only, so there are no pairs


_ALL = {"names": "synonyms", "parameters": True, "shapes": True}
_CHANGES: dict[str, dict[str, Any]] = {
    "all": _ALL,
    "names": {"names": "synonyms"},
    "opaque": {"names": "opaque"},
    "parameters": {"parameters": True},
    "shapes": {"shapes": True},
    "alone": {"alone": True},
    **{f"docs:{level}": {"docs": level} for level in get_args(DocsLevel)},
    **{f"examples:{count}": {"examples": count} for count in range(4)},
}


def tool_changes(settings: Settings) -> ToolChanges | None:
    """None if the tools stay as they are. Raises `InputError` for a bad value."""
    given = settings.options.get("unfamiliar", "off").lower()
    if given in ("off", "none", "false"):
        return None
    fields: dict[str, Any] = {}
    for word in map(str.strip, ("all" if given in ("on", "true") else given).split(",")):
        if word not in _CHANGES:
            raise InputError(f"-o unfamiliar: {unknown('change', word, _CHANGES)}")
        fields |= _CHANGES[word]
    changes = ToolChanges(**fields)
    if changes._replace(alone=False) == ToolChanges():
        raise InputError(f"-o unfamiliar={given} changes nothing; add a change, such as `all`")
    if changes.docs == "stale" and not changes.parameters:
        raise InputError("-o unfamiliar: docs:stale keeps old parameter names; add `parameters`")
    return changes
