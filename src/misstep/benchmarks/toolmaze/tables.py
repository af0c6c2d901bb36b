"""The table of ToolMaze's paper."""

from misstep.core.tables import FAULTS, Axis, Measure, TableSpec

TABLES = (
    TableSpec(
        "toolmaze",
        "ToolMaze",
        (
            Measure("success", "Success (TSR)"),
            Measure("toolmaze.prr_paper", "Recovery rate (PRR)"),
            Measure("toolmaze.rc_paper", "Recovery cost (RC)"),
        ),
        down=(Axis("level", ("C1", "C2", "C3", "C4"), total="mean"),),
        across=Axis(FAULTS),
        note="PRR and RC follow the paper, as does the plain mean of the four levels.",
    ),
)
