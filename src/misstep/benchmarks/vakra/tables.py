"""The tables of VAKRA's leaderboard and of its analysis of errors."""

from misstep.core.tables import Axis, Measure, TableSpec

_CAPABILITIES = ("1", "2", "3", "4")
_CALLS = ("missing_call", "early_stop", "wrong_order", "premature_write", "loop")
_NAMES = ("missing_argument", "unexpected_argument", "invalid_arguments", "malformed_arguments")
_STAGES = {
    "Tool": ("agent.tool_selection.*", *(f"agent.planning.{kind}" for kind in _CALLS)),
    "Argument": tuple(f"agent.arguments.{kind}" for kind in _NAMES),
    "Value": ("agent.arguments.*",),
    "Answer": ("agent.answer.*",),
    "Other": ("*",),
}

TABLES = (
    TableSpec(
        "vakra",
        "VAKRA",
        (
            Measure("vakra.weighted_score", "Leaderboard score", needs="--judge-model"),
            Measure("success", "Success"),
        ),
        across=Axis("capability", _CAPABILITIES, total="mean"),
    ),
    TableSpec(
        "vakra_stages",
        "VAKRA: the first stage that broke",
        tuple(
            Measure(f"vakra.stage.{label.lower()}", label, missteps=patterns)
            for label, patterns in _STAGES.items()
        ),
        down=(Axis("capability"),),
        note="Shares of graded episodes: a wrong or missing tool, a missing or invented argument, "
        "a wrong value, a wrong or ungrounded answer. Other has limits, policies, and failures "
        "that are not the agent's or were not diagnosed.",
    ),
)
