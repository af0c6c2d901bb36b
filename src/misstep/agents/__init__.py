"""The agents under test, and the simulated users that they talk to."""

from typing import TYPE_CHECKING

from misstep.core.plugins import Registry

if TYPE_CHECKING:
    from misstep.agents.base import AgentFactory

# What `--agent` takes.
AGENTS: Registry["AgentFactory"] = Registry(
    "agents",
    {
        "command": "misstep.agents.bridge.command:start_command",
        "cot": "misstep.agents.react:start_cot",
        "direct": "misstep.agents.react:start_direct",
        "http": "misstep.agents.bridge.service:start_service",
        "idle": "misstep.agents.reference:start_idle",
        "native": "misstep.agents.native:start_native",
        "plan": "misstep.agents.planner:start_planner",
        "python": "misstep.agents.python:start_python",
        "react": "misstep.agents.react:start_react",
        "reference": "misstep.agents.reference:start_reference",
    },
)
