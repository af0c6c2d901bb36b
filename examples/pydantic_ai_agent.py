"""An agent in Pydantic AI, which sends no telemetry unless it is instrumented.

misstep run shop --model openai/NAME --agent python:examples/pydantic_ai_agent.py:agent
"""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from misstep import Context


async def agent(ctx: Context) -> None:
    provider = OpenAIProvider(base_url=ctx.model_url, api_key="unused")
    model = OpenAIChatModel(ctx.model, provider=provider)
    assistant = Agent(model, instructions=ctx.instructions, tools=ctx.functions)
    said: str | None = ctx.prompt
    history = []
    while said is not None:
        result = await assistant.run(said, message_history=history)
        history = result.all_messages()
        said = await ctx.say(result.output)
