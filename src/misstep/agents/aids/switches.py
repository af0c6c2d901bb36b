"""Reading `-o aids=…`."""

import logging

from misstep.agents.aids import dry_run, errors, manuals, memory, schemas
from misstep.agents.aids.aid import Aid
from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings

# Innermost first: tools are described before aids add their own, and retries come before advice.
AIDS: dict[str, type[Aid]] = {
    "A7": errors.Strategy,
    "A6": errors.Classify,
    "A8": errors.Diagnose,
    "A11": manuals.Demonstrations,
    "A1": schemas.Schemas,
    "A9": manuals.Descriptions,
    "A5": memory.Recap,
    "A2": dry_run.DryRun,
    "A3": memory.Memory,
    "A4": memory.Names,
    "A10": manuals.Expert,
}
NEED_EXAMPLES = (schemas.Schemas, dry_run.DryRun, manuals.Expert, manuals.Demonstrations)

# An agent that never sees a result has no use for the others.
_BLIND = ("A1", "A7", "A9", "A11")
_FITTING = {
    "native": tuple(AIDS),
    "react": tuple(AIDS),
    "plan": (*_BLIND, "A2"),
    "direct": _BLIND,
    "cot": _BLIND,
}
_CODES = {word.lower(): code for code, aid in AIDS.items() for word in (code, aid.name)}


def chosen_aids(settings: Settings) -> list[type[Aid]]:
    """The aids that are on, innermost first. Raises `InputError` for a bad value."""
    if (words := _words(settings)) in (["none"], ["off"]):
        return []
    if (fitting := _FITTING.get(settings.agent)) is None:
        raise InputError(f"-o aids works with these agents only: {', '.join(_FITTING)}")
    wanted = {_code(word, settings.agent) for word in words if word != "all"}
    if "all" in words:
        wanted.update(fitting)
    return [aid for code, aid in AIDS.items() if code in wanted]


def check_aids(settings: Settings) -> None:
    """Refuse a bad value, and say so if `all` is fewer than all."""
    chosen = chosen_aids(settings)
    if "all" in _words(settings) and len(chosen) < len(AIDS):
        logging.getLogger("misstep").warning(
            f"-o aids=all means {_names(settings.agent)} for --agent {settings.agent}. "
            "The other aids need a model that sees results as they come."
        )


def _words(settings: Settings) -> list[str]:
    return [word.strip().lower() for word in settings.options.get("aids", "none").split(",")]


def _code(word: str, agent: str) -> str:
    if word not in _CODES:
        names = ["all", *(aid.name for aid in AIDS.values())]
        raise InputError(f"-o aids: {unknown('aid', word, names)}; or A1 to A11")
    if _CODES[word] not in _FITTING[agent]:
        raise InputError(
            f"-o aids: {word} would do nothing for --agent {agent}, whose model does not see "
            f"results as they come. Choose from: {_names(agent)}"
        )
    return _CODES[word]


def _names(agent: str) -> str:
    return ", ".join(AIDS[code].name for code in _FITTING[agent])
