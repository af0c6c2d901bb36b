"""Reading `-o aids=…`."""

from misstep.agents.aids import checks, errors, manuals, memory
from misstep.agents.aids.aid import Aid
from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings

# Innermost first: tools are described before aids add their own, and retries come before advice.
AIDS: dict[str, type[Aid]] = {
    "A7": errors.Strategy,
    "A6": errors.Classify,
    "A8": errors.Diagnose,
    "A11": manuals.Demonstrations,
    "A1": checks.Schemas,
    "A9": manuals.Descriptions,
    "A5": memory.Recap,
    "A2": checks.DryRun,
    "A3": memory.Memory,
    "A4": memory.Names,
    "A10": manuals.Expert,
}
NEED_EXAMPLES = (checks.Schemas, checks.DryRun, manuals.Expert, manuals.Demonstrations)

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
    words = [word.strip().lower() for word in settings.options.get("aids", "none").split(",")]
    if words in (["none"], ["off"]):
        return []
    if (fitting := _FITTING.get(settings.agent)) is None:
        raise InputError(f"-o aids works with these agents only: {', '.join(_FITTING)}")
    wanted: set[str] = set()
    for word in words:
        if word != "all" and word not in _CODES:
            names = ["all", *(aid.name for aid in AIDS.values())]
            raise InputError(f"-o aids: {unknown('aid', word, names)}; or A1 to A11")
        if word != "all" and _CODES[word] not in fitting:
            choices = ", ".join(AIDS[code].name for code in fitting)
            raise InputError(
                f"-o aids: {word} would do nothing for --agent {settings.agent}, whose model "
                f"does not see results as they come. Choose from: {choices}"
            )
        wanted.update(fitting if word == "all" else [_CODES[word]])
    return [aid for code, aid in AIDS.items() if code in wanted]
