"""An agent in the OpenAI Agents SDK, run as a program of its own and given its tools over MCP.

misstep run shop --model openai/NAME --agent 'command:python examples/openai_agents_sdk.py'
"""

import asyncio
import json
import sys

from agents import Agent, OpenAIResponsesModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI


async def main() -> None:
    set_tracing_disabled(True)
    task = json.load(sys.stdin)
    client = AsyncOpenAI(base_url=task["model_url"], api_key="unused")
    async with MCPServerStreamableHttp({"url": task["mcp_url"]}) as tools:
        agent = Agent(
            name="assistant",
            instructions=task["instructions"],
            model=OpenAIResponsesModel(task["model"], client),
            mcp_servers=[tools],
        )
        result = await Runner.run(agent, task["prompt"], max_turns=100)
    print(result.final_output)


asyncio.run(main())
