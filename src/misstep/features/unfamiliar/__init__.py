"""Unfamiliar tools: new names, shapes and docs, so that a model cannot lean on knowing them.

With `-o unfamiliar=…`, each task is run with its known tools and again with unfamiliar ones.
`renaming` changes one tool, `tools` translates an episode's calls, and `summary` compares the two
runs. None is imported by other runs.
"""

from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta

from misstep.agents.base import EpisodeHandle
from misstep.core.errors import InputError, unknown
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.core.summary import StoredRun, Summary
from misstep.core.task import FAMILIARITY_TAG, KNOWN, UNFAMILIAR
from misstep.features.base import Feature, RunningEpisode

DocsLevel = Literal["full", "vague", "stale", "none"]

# Each word of the option, with the fields of `ToolChanges` that it sets.
_CHANGES: dict[str, dict[str, Any]] = {
    "all": {"names": "synonyms", "parameters": True, "shapes": True},
    "names": {"names": "synonyms"},
    "opaque": {"names": "opaque"},
    "parameters": {"parameters": True},
    "shapes": {"shapes": True},
    "alone": {"alone": True},
    **{f"docs:{level}": {"docs": level} for level in get_args(DocsLevel)},
    **{f"examples:{count}": {"examples": count} for count in range(4)},
}


class ToolChanges(NamedTuple):
    """How the tools are changed."""

    names: Literal["same", "synonyms", "opaque"] = "same"
    parameters: bool = False  # they are renamed
    shapes: bool = False  # some or all of the parameters move into one object
    docs: DocsLevel = "full"
    examples: int | None = None  # how many each tool is shown with; None keeps its own
    alone: bool = False  # each task is run with unfamiliar tools only, so there are no pairs


class UnfamiliarOptions(Options, frozen=True):
    """The option that makes tools unfamiliar."""

    unfamiliar: Annotated[
        tuple[str, ...],
        Meta(
            description="Run each task again with changed tools: all, names, opaque, parameters, "
            "shapes, docs:LEVEL, examples:N or alone."
        ),
    ] = ("off",)

    def __post_init__(self) -> None:
        _parse_changes(self.unfamiliar)


def tool_changes(settings: Settings) -> ToolChanges | None:
    """Return what `-o unfamiliar` asks for, or None if the tools stay as they are."""
    return _parse_changes(UnfamiliarOptions.of(settings.options).unfamiliar)


@lru_cache(64)
def _parse_changes(words: tuple[str, ...]) -> ToolChanges | None:
    given = ",".join(words).lower()
    if given in ("off", "none", "false"):
        return None
    fields: dict[str, Any] = {}
    for word in ("all" if given in ("on", "true") else given).split(","):
        if word not in _CHANGES:
            raise InputError(f"-o unfamiliar: {unknown('change', word, _CHANGES)}")
        fields |= _CHANGES[word]
    changes = ToolChanges(**fields)
    if changes._replace(alone=False) == ToolChanges():
        raise InputError(f"-o unfamiliar={given} changes nothing; add a change, such as `all`")
    if changes.docs == "stale" and not changes.parameters:
        raise InputError("-o unfamiliar: docs:stale keeps old parameter names; add `parameters`")
    return changes


async def _change_tools(handle: EpisodeHandle, episode: RunningEpisode) -> EpisodeHandle:
    is_unfamiliar = episode.orchestrator.task.tags.get(FAMILIARITY_TAG) == UNFAMILIAR
    if not (is_unfamiliar and (changes := tool_changes(handle.settings))):
        return handle
    from misstep.features.unfamiliar.tools import with_unfamiliar_tools

    return await with_unfamiliar_tools(changes, handle, episode)


def _summarize(summary: Summary, run: StoredRun) -> None:
    if summary.slices.get(FAMILIARITY_TAG, {}).keys() >= {KNOWN, UNFAMILIAR}:
        from misstep.features.unfamiliar.summary import summarize_unfamiliar

        summarize_unfamiliar(summary, run)


UNFAMILIAR_TOOLS = Feature(
    options=UnfamiliarOptions, wrap_agent=_change_tools, summarize=_summarize
)
