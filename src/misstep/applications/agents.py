"""The agents of a suite with an application: the application itself, and Misstep's baselines."""

from misstep.agents.base import Agent, EpisodeHandle
from misstep.applications.calls import CallTracker
from misstep.applications.relay import Relay
from misstep.applications.world import LIVE, ApplicationWorld
from misstep.core.records import Episode
from misstep.core.state import dotted
from misstep.core.task import Task
from misstep.core.world import innermost
from misstep.episodes.orchestrator import Orchestrator


async def run_application(handle: EpisodeHandle, _task: Task) -> str | None:
    """Run the application with its real model."""
    episode, world = _unwrapped(handle)
    relay = Relay(episode, world.tracker)
    try:
        return await world.relay(relay)
    finally:
        record, catalogue = episode.config.record, world.tracker.catalogue
        _record_offers(record, world.tracker)
        record.bookkeeping = [list(rule.path) for rule in catalogue.bookkeeping] or None
        record.unseen_tools = catalogue.unseen or None
        episode.notes |= world.tracker.notes | dict.fromkeys(_notes_on_state(world))


def through_application(baseline: Agent) -> Agent:
    """Return a baseline agent that plays the application's model, from its start to its end."""

    async def agent(handle: EpisodeHandle, task: Task) -> str | None:
        episode, world = _unwrapped(handle)
        await world.driver.start()
        words = await baseline(handle, task)
        await world.driver.end_turn(words or "Done.", None)
        _record_offers(episode.config.record, world.tracker)
        return words

    return agent


def _record_offers(record: Episode, tracker: CallTracker) -> None:
    """Store what the model was told and offered, which no suite can supply again."""
    agents = [prompt for prompt, has_tools in tracker.prompts.items() if has_tools]
    record.system_prompt = "\n\n".join(filter(None, agents or tracker.prompts)) or None
    record.own_tools = [
        {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
        for spec in tracker.tools.values()
    ]
    known = tracker.catalogue.tools
    handoffs = [name for name in tracker.tools if name in known and known[name].is_handoff]
    record.handoffs = handoffs or None
    record.has_sub_agents = tracker.has_sub_agents or None


def _unwrapped(handle: EpisodeHandle) -> tuple[Orchestrator, ApplicationWorld]:
    assert isinstance(handle, Orchestrator)
    world = innermost(handle.world)
    assert isinstance(world, ApplicationWorld)
    return handle, world


def _notes_on_state(world: ApplicationWorld) -> list[str]:
    notes, tracker = [], world.tracker
    if (reason := world.source.why_not_driven) and reason != LIVE:
        notes.append(f"The plans were not run, so only calls are compared with them: {reason}.")
    if tables := sorted({str(change.path[0]) for change in tracker.unclaimed}):
        notes.append(
            f"The application changed {', '.join(tables)} outside any call that Misstep can see, "
            "as a code agent does. The state is still checked."
        )
    if tracker.has_seen_request and not tracker.catalogue.offered:
        notes.append("The application offers its model no tools, so Misstep sees no calls.")
    if paths := [dotted(rule.path) for rule in tracker.catalogue.bookkeeping]:
        notes.append(
            f"Not compared with the reference: {', '.join(paths)}, which the application changes "
            "with no call, or in a `read_only` tool. A `state` check still reads it."
        )
    return notes
