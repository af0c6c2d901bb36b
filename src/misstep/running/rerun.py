"""Handing a failed episode back to the live agent, from its repaired step."""

from collections.abc import Sequence
from contextlib import chdir

from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Model, Models, Reply, Request, Role, ToolCall
from misstep.core.errors import InputError
from misstep.core.records import Call, Episode, Event, Message, Misstep, Wait
from misstep.core.tasks import UNFAMILIAR_TWIN, Task, Ticket
from misstep.episodes.play import play
from misstep.episodes.twins import task_of
from misstep.running.crew import local_crew
from misstep.running.header import Header
from misstep.suites.find import load_suite


async def rerun(header: Header, episode: Episode) -> Episode:
    """A new, graded episode: the old one up to its misstep, the repair, and then the agent."""
    if header.source is None:
        raise InputError("the run holds imported episodes, so there is no agent to run again")
    if episode.outcome != "failed" or episode.misstep is None:
        raise InputError(f"this episode of {episode.task} did not fail, so there is no misstep")
    if episode.task.endswith(UNFAMILIAR_TWIN):
        raise InputError("an episode whose tools were in disguise cannot be run from its middle")
    settings, past = header.settings, _repaired(episode.events, episode.misstep)
    with chdir(header.home):
        suite = load_suite(header.source, settings)
        if suite.source.kind == "live":
            raise InputError("the tools are live, so the steps before the misstep cannot be redone")
        if episode.task not in suite.fingerprints:
            raise InputError(f"{suite.name} no longer has the task {episode.task}")
        task = task_of(suite, episode.task, settings)
        async with local_crew(suite, [episode.task], settings) as crew:
            relay = _Relay(past, 2 * len(task.history), crew.cast.agent, crew.cast.models)
            ticket = Ticket(episode.task, episode.trial, episode.faults)
            cast = crew.cast._replace(agent=relay.play, models=relay)
            again, states, _ = await play(task, ticket, cast)
            await crew.assessor.assess(task, again, states)
    return again


def _repaired(events: Sequence[Event], misstep: Misstep) -> list[Event]:
    """With no repair, the agent gets another try at the step itself."""
    past = list(events[: misstep.event])
    match misstep.repair:
        case {"tool": tool, "args": args}:
            past.append(Call(actor="agent", tool=tool, args=args, result=None, error=None))
        case {"say": text}:
            past.append(Message(actor="agent", text=text))
    return past


class _Relay:
    """Plays the past for the agent and for the user's model, and then steps aside."""

    def __init__(self, past: list[Event], start: int, agent: Agent, models: Models) -> None:
        self.past, self.agent, self.models = past, agent, models
        self._next = start  # the first event that has not been played

    async def play(self, stage: Stage, task: Task) -> str | None:
        self._next, turn = len(stage.events), -1
        while self._next < len(self.past):
            event = self.past[self._next]
            self._next += 1
            if event.actor != "agent" or (isinstance(event, Message) and event.aside):
                continue
            if event.turn != turn:
                stage.begin_turn()
            turn = event.turn
            if isinstance(event, Call):
                await stage.perform([ToolCall(event.tool, event.args, event.id)])
            elif isinstance(event, Wait):
                stage.wait(event.seconds)
            elif await stage.say(event.text) is None and self._next >= len(self.past):
                return None
        return await self.agent(stage, task)

    async def get(self, role: Role) -> Model:
        return self if role == "user" else await self.models.get(role)

    async def complete(self, request: Request) -> Reply:
        for index, event in enumerate(self.past[self._next :], self._next):
            if event.actor == "user" and isinstance(event, Call):
                self._next = index + 1
                return Reply(calls=(ToolCall(event.tool, event.args, event.id),))
            if event.actor == "user" and isinstance(event, Message) and not event.aside:
                self._next = index + 1
                return Reply(event.text)
        return await (await self.models.get("user")).complete(request)
