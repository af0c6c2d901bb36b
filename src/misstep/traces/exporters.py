"""The formats that `misstep export` writes."""

from misstep import plugins
from misstep.core.errors import InputError, unknown
from misstep.traces import episodes, regression, sheets, training, writers
from misstep.traces.formats import Exporter
from misstep.traces.spans import writer as span_writer

BUILT_IN: dict[str, Exporter] = {
    "jsonl": episodes.export,
    "atif": writers.export_atif,
    "openai": writers.export_openai,
    "otlp": span_writer.export,
    "csv": sheets.export,
    "finetune": training.export_passes,
    "preferences": training.export_repairs,
    "tasks": regression.export,
}


def find_exporter(name: str) -> Exporter:
    exporter: Exporter | None = BUILT_IN.get(name) or plugins.find("exporters", name)
    if exporter is None:
        raise InputError(unknown("format", name, [*BUILT_IN, *plugins.names("exporters")]))
    return exporter
