"""OpenTelemetry spans, under the GenAI conventions or OpenInference's."""
