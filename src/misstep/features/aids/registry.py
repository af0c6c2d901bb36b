"""Reading `-o aids=…`."""

import logging

from misstep.agents import CallStyle, agent_traits, model_driven_agents
from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings
from misstep.features.aids import result_aids, tool_aids
from misstep.features.aids.base import Aid

# Innermost first: tools are described before aids add their own, and retries come before advice.
AIDS: dict[str, type[Aid]] = {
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
NEED_EXAMPLES = (tool_aids.SchemasAid, tool_aids.DryRunAid, tool_aids.ExpertAid, tool_aids.DemosAid)

# An agent that never sees a result has no use for the others.
_NEED_NO_RESULTS = ("A1", "A7", "A9", "A11")
_AIDS_BY_STYLE: dict[CallStyle | None, tuple[str, ...]] = {
    "native": tuple(AIDS),
    "text": tuple(AIDS),
    "plan": (*_NEED_NO_RESULTS, "A2"),
    "list": _NEED_NO_RESULTS,
}
_CODES = {word.lower(): code for code, aid in AIDS.items() for word in (code, aid.name)}


def chosen_aids(settings: Settings) -> list[type[Aid]]:
    """The aids that are on, innermost first. Raises `InputError` for a bad value."""
    if (words := _words(settings)) in (["none"], ["off"]):
        return []
    if (fitting := _AIDS_BY_STYLE.get(agent_traits(settings.agent).call_style)) is None:
        raise InputError(
            f"-o aids works with these agents only: {', '.join(model_driven_agents())}"
        )
    wanted = {_aid_code(word, settings.agent) for word in words if word != "all"}
    if "all" in words:
        wanted.update(fitting)
    return [aid for code, aid in AIDS.items() if code in wanted]


def check_aids(settings: Settings) -> None:
    """Refuse a bad value, and say so if `all` is fewer than all."""
    chosen = chosen_aids(settings)
    if "all" in _words(settings) and len(chosen) < len(AIDS):
        logging.getLogger("misstep").warning(
            f"-o aids=all means {_aid_names(settings.agent)} for --agent {settings.agent}. "
            "The other aids need a model that sees results as they come."
        )


def _words(settings: Settings) -> list[str]:
    return [word.strip().lower() for word in settings.options.get("aids", "none").split(",")]


def _aid_code(word: str, agent: str) -> str:
    if word not in _CODES:
        names = ["all", *(aid.name for aid in AIDS.values())]
        raise InputError(f"-o aids: {unknown('aid', word, names)}; or A1 to A11")
    if _CODES[word] not in _AIDS_BY_STYLE[agent_traits(agent).call_style]:
        raise InputError(
            f"-o aids: {word} would do nothing for --agent {agent}, whose model does not see "
            f"results as they come. Choose from: {_aid_names(agent)}"
        )
    return _CODES[word]


def _aid_names(agent: str) -> str:
    return ", ".join(AIDS[code].name for code in _AIDS_BY_STYLE[agent_traits(agent).call_style])
