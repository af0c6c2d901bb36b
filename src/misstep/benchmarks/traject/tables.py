"""The tables of TRAJECT-Bench's paper."""

from misstep.core.tables import Axis, Measure, TableSpec

_EM = Measure("traject.em", "EM", ceiling="traject.max_em")
_INCLUSION = Measure("traject.inclusion", "Inclusion", ceiling="traject.max_inclusion")
_USAGE = Measure("traject.usage", "Usage")
_SATISFY = Measure("traject.satisfy", "Traj-Satisfy", needs="--judge-model")
_ACCURACY = Measure("traject.acc", "Accuracy", needs="--judge-model, and an agent that answers")
_WORDINGS = {f"traject/parallel-{each}": {"wording": each} for each in ("simple", "hard")}
_WORDING = Axis("wording", ("simple", "hard"))
_CEILING_NOTE = (
    "The ceiling is perfect play on the same tasks, as by --agent reference. It stops at a gold "
    "call whose tool does not exist, and Inclusion counts a repeated tool once."
)

TABLES = (
    TableSpec(
        "traject",
        "TRAJECT-Bench",
        (_EM, _INCLUSION, _USAGE, _SATISFY, _ACCURACY),
        across=_WORDING,
        ceiling_note=_CEILING_NOTE,
        implied=_WORDINGS,
    ),
    TableSpec(
        "traject_calls",
        "TRAJECT-Bench",
        (_EM, _INCLUSION),
        down=(Axis("calls"),),
        across=_WORDING,
        ceiling_note=_CEILING_NOTE,
        implied=_WORDINGS,
    ),
)
