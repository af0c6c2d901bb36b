"""Reading and exporting OpenTelemetry traces, under the GenAI conventions or OpenInference's."""
