"""The tables of GTA's and GTA-2's papers."""

from misstep.core.tables import Measure, TableSpec

_STEP_BY_STEP = {
    "inst_acc": "InstAcc",
    "tool_acc": "ToolAcc",
    "arg_acc": "ArgAcc",
    "summ_acc": "SummAcc",
}
_F1 = {f"{category}_f1": f"{category.upper()} F1" for category in "polc"}
_END_TO_END = _F1 | {"ans_acc": "AnsAcc", "ans_acc_i": "AnsAcc+I"}
_WORKFLOW = {
    "root_score": "Root score",
    "root_sr": "Root SR",
    "leaf_sr": "Leaf SR",
    "tool_sr": "Tool SR",
}
_BY_CATEGORY = {f"{category}_sr": f"{category.upper()} SR" for category in "polc"}


def _measures(labels: dict[str, str], needs: str = "") -> tuple[Measure, ...]:
    return tuple(Measure(f"gta.{name}", label, needs) for name, label in labels.items())


TABLES = (
    TableSpec(
        "gta_atomic",
        "GTA-Atomic",
        _measures(_STEP_BY_STEP, "-o mode=step-by-step")
        + _measures(_END_TO_END, "-o mode=end-to-end"),
        suites=("gta/atomic",),
    ),
    TableSpec(
        "gta_workflow",
        "GTA-Workflow",
        _measures(_WORKFLOW | _BY_CATEGORY),
        suites=("gta/workflow",),
    ),
)
