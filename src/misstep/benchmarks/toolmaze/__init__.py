"""ToolMaze (Zhu et al., arXiv 2606.05806), run from the user's copy of its task files."""

from collections.abc import Iterator

from misstep.benchmarks.toolmaze.tables import TABLES
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.stats import Metrics, Slices
from misstep.core.values import Json
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.features.faults.summary import composite_score, trust_gap
from misstep.traces.base import ReadContext, Trace, TraceReader

MODES = ("P0", "P1", "P2", "P3", "P4")  # the fault conditions; P0 has no fault
MEMBERS = {
    "toolmaze": "ToolMaze: recovery from tool faults, on its own task files (needs --data)",
    "toolmaze/c1": "ToolMaze, one chain with no alternative",
    "toolmaze/c2": "ToolMaze, one step has a substitute",
    "toolmaze/c3": "ToolMaze, a run of steps has a substitute",
    "toolmaze/c4": "ToolMaze, several groups of alternatives",
}


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.toolmaze.suite import ToolMazeSuite

    return ToolMazeSuite(name, settings)


def _derive(_metrics: Metrics, slices: Slices) -> Metrics:
    """Compute the scores that combine the fault conditions, in both of upstream's versions."""
    by_fault, figures = slices.get("faults", {}), {}
    for version in ("", "_paper"):
        prr, rc = f"toolmaze.prr{version}", f"toolmaze.rc{version}"
        figures[f"toolmaze.trust_gap{version}"] = trust_gap(by_fault, prr)
        figures[f"toolmaze.composite{version}"] = composite_score(by_fault, "toolmaze.tsr", prr, rc)
    return {name: figure for name, figure in figures.items() if figure}


PROVIDER = SuiteProvider(MEMBERS, _load, _derive, tables=TABLES)


def _detect(document: Json) -> bool:
    keys = {"task_id", "mode", "messages"}
    return isinstance(document, dict) and keys <= document.keys() and document["mode"] in MODES


def _read(document: Json, context: ReadContext) -> Iterator[Trace | InputError]:
    from misstep.benchmarks.toolmaze.results import read_trace

    return read_trace(document, context)


READER = TraceReader("ToolMaze inference traces", _detect, _read)
