"""The list of aids, which agents each can help, and putting them in front of an agent."""

import logging
from functools import lru_cache

from misstep.agents import CallStyle, agent_traits, model_driven_agents
from misstep.agents.base import EpisodeHandle
from misstep.core.errors import InputError, unknown
from misstep.features.aids import result_aids, tool_aids
from misstep.features.aids.base import Aid, AidContext
from misstep.features.base import RunningEpisode
from misstep.features.tool_examples import NO_EXAMPLES, examples_for
from misstep.features.unfamiliar.tools import UnfamiliarTools

# Innermost first: tools are described before aids add their own, and retries come before advice.
AIDS_BY_CODE: dict[str, type[Aid]] = {
    "A7": result_aids.RetryAid,
    "A6": result_aids.ClassifyErrorsAid,
    "A8": result_aids.DiagnoseAid,
    "A11": tool_aids.DemosAid,
    "A1": tool_aids.SchemasAid,
    "A9": tool_aids.DescriptionsAid,
    "A5": result_aids.RecapAid,
    "A2": tool_aids.DryRunAid,
    "A3": result_aids.MemoryAid,
    "A4": result_aids.NamesAid,
    "A10": tool_aids.ExpertAid,
}
_CODES = {word.lower(): code for code, aid in AIDS_BY_CODE.items() for word in (code, aid.name)}

# An agent whose model never sees a result has no use for the others.
_NEED_NO_RESULTS = ("A1", "A7", "A9", "A11")
_CODES_BY_STYLE: dict[CallStyle | None, tuple[str, ...]] = {
    "native": tuple(AIDS_BY_CODE),
    "text": tuple(AIDS_BY_CODE),
    "plan": (*_NEED_NO_RESULTS, "A2"),
    "list": _NEED_NO_RESULTS,
}


async def with_aids(
    names: tuple[str, ...], handle: EpisodeHandle, episode: RunningEpisode
) -> EpisodeHandle:
    """Return the handle inside the named aids, which log to the episode's `details["aids"]`."""
    aids = _chosen_aids(names, handle.settings.agent)
    wants_examples = any(aid.needs_examples for aid in aids)
    examples = await examples_for(episode) if wants_examples else NO_EXAMPLES
    renamed = handle if isinstance(handle, UnfamiliarTools) else None
    context = AidContext(episode.orchestrator.config.models, examples, renamed)
    episode.record.aid_log = context.log
    for aid in aids:
        handle = aid(handle, context)
    return handle


def check_names(names: tuple[str, ...]) -> None:
    """Raise `InputError` unless there are names, and each is `all` or that of an aid."""
    for name in map(str.lower, names or ("",)):
        if name != "all" and name not in _CODES:
            known = ["all", *(aid.name for aid in AIDS_BY_CODE.values())]
            raise InputError(f"-o aids: {unknown('aid', name, known)}; or A1 to A11")


def check_agent(names: tuple[str, ...], agent: str) -> None:
    """Raise `InputError` for an aid that the agent cannot use, and warn if `all` is fewer."""
    if len(_chosen_aids(names, agent)) < len(AIDS_BY_CODE) and "all" in map(str.lower, names):
        logging.getLogger("misstep").warning(
            f"-o aids=all means {_usable_names(agent)} for --agent {agent}. "
            "The other aids need a model that sees results as they come."
        )


@lru_cache(64)
def _chosen_aids(names: tuple[str, ...], agent: str) -> list[type[Aid]]:
    """Return the named aids, innermost first. Raises `InputError` if the agent cannot use one."""
    if (usable := _CODES_BY_STYLE.get(agent_traits(agent).call_style)) is None:
        agents = ", ".join(model_driven_agents())
        raise InputError(f"-o aids works with these agents only: {agents}")
    wanted = set[str]()
    for name in map(str.lower, names):
        if name != "all" and _CODES[name] not in usable:
            raise InputError(
                f"-o aids: {name} would do nothing for --agent {agent}, whose model does not see "
                f"results as they come. Choose from: {_usable_names(agent)}"
            )
        wanted.update(usable if name == "all" else [_CODES[name]])
    return [aid for code, aid in AIDS_BY_CODE.items() if code in wanted]


def _usable_names(agent: str) -> str:
    usable = _CODES_BY_STYLE[agent_traits(agent).call_style]
    return ", ".join(AIDS_BY_CODE[code].name for code in usable)
