"""The types for writing a plug-in: a check, a model provider, an agent or a trace reader.

These names, and the members that `docs/reference/plugins.md` lists for each, stay as they are in
later releases. Everything else under `misstep.` is internal, apart from `misstep.__all__`.
"""

from misstep.agents.base import AgentProvider, EpisodeHandle
from misstep.core.chat import (
    AssistantMessage,
    Model,
    ModelRequest,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from misstep.core.errors import DocumentError, EpisodeError
from misstep.core.records import Call, Episode, Message, Usage
from misstep.core.task import Task
from misstep.core.world import Response, ToolSpec
from misstep.grading.context import Check, CheckContext, Failure
from misstep.models.endpoint import Endpoint
from misstep.traces.base import ReadContext, Trace, TraceReader

__all__ = [
    "AgentProvider",
    "AssistantMessage",
    "Call",
    "Check",
    "CheckContext",
    "DocumentError",
    "Endpoint",
    "Episode",
    "EpisodeError",
    "EpisodeHandle",
    "Failure",
    "Message",
    "Model",
    "ModelRequest",
    "ReadContext",
    "Response",
    "Task",
    "ToolCall",
    "ToolMessage",
    "ToolSpec",
    "Trace",
    "TraceReader",
    "Usage",
    "UserMessage",
]
