"""An agent in LangGraph.

misstep run shop --model openai/NAME --agent python:examples/langgraph_agent.py:agent
"""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langsmith import tracing_context

from misstep import Context


async def agent(ctx: Context) -> None:
    tools = ctx.functions
    model = ChatOpenAI(model=ctx.model, base_url=ctx.model_url, api_key="unused").bind_tools(tools)

    async def think(state: MessagesState) -> dict:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_edge("tools", "think")
    assistant = graph.add_conditional_edges("think", tools_condition).compile()

    said: str | None = ctx.prompt
    messages = [("system", ctx.instructions)]
    with tracing_context(enabled=False):
        while said is not None:
            result = await assistant.ainvoke({"messages": [*messages, ("user", said)]})
            messages = result["messages"]
            said = await ctx.say(messages[-1].text)
