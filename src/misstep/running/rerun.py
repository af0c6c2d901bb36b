"""Handing a failed episode back to the live agent, from its repaired step."""

from collections import deque
from collections.abc import Iterator, Sequence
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
from misstep.running.masking import storable_episode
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
            relay = _Relay(past, crew.cast.agent, crew.cast.models)
            ticket = Ticket(episode.task, episode.trial, episode.faults)
            cast = crew.cast._replace(agent=relay.play, models=relay)
            again, states, _ = await play(task, ticket, cast)
            await crew.assessor.assess(task, again, states)
    return storable_episode(again)


def _repaired(events: Sequence[Event], misstep: Misstep) -> list[Event]:
    """With no repair, the agent gets another try at the step itself."""
    past = list(events[: misstep.event])
    match misstep.repair:
        case {"tool": tool, "args": args}:
            past.append(Call(actor="agent", tool=tool, args=args, result=None, error=None))
        case {"say": text}:
            past.append(Message(actor="agent", text=text))
    return past


def _turns(events: Sequence[Event]) -> Iterator[list[Event]]:
    """The events of each turn: a message, a wait, or calls with the words that came with them."""
    turn: list[Event] = []
    for event in events:
        if turn and not _continues(turn[-1], event):
            yield turn
            turn = []
        turn.append(event)
    if turn:
        yield turn


def _continues(last: Event, event: Event) -> bool:
    is_open = isinstance(last, Call) or (isinstance(last, Message) and last.aside)
    is_same_turn = (last.actor, last.turn, event.usage) == (event.actor, event.turn, None)
    return is_open and is_same_turn and isinstance(event, Call)


def _as_reply(turn: list[Event]) -> Reply:
    text = turn[0].text if isinstance(turn[0], Message) else ""
    return Reply(text, tuple(_as_asked(event) for event in turn if isinstance(event, Call)))


def _as_asked(call: Call) -> ToolCall:
    if call.refusal in ("malformed", "cut_off"):
        return ToolCall(call.tool, call.args, call.id, call.raw, call.refusal, call.error or "")
    return ToolCall(call.tool, call.args, call.id, call.raw)


class _Relay:
    """Plays the past for the agent and for the user's model, and then steps aside."""

    def __init__(self, past: list[Event], agent: Agent, models: Models) -> None:
        self.past, self.agent, self.models = past, agent, models
        # Only a turn that a model took has usage. The scene says the rest again by itself.
        by_model = (turn for turn in _turns(past) if turn[0].actor == "user" and turn[0].usage)
        self._user_replies = deque(map(_as_reply, by_model))

    async def play(self, stage: Stage, task: Task) -> str | None:
        for turn in _turns(self.past[len(stage.events) :]):
            first, reply = turn[0], _as_reply(turn)
            if first.actor != "agent":
                continue
            if isinstance(first, Wait):
                stage.wait(first.seconds)
            elif reply.calls:
                stage.begin_turn()
                await stage.perform(reply.calls, reply.text)
            elif isinstance(first, Message) and not first.aside:
                stage.begin_turn()
                if await stage.say(reply.text) is None and first is self.past[-1]:
                    return None  # the user has left, and nothing is left to redo
        return await self.agent(stage, task)

    async def get(self, role: Role) -> Model:
        return self if role == "user" else await self.models.get(role)

    async def complete(self, request: Request) -> Reply:
        if self._user_replies:
            return self._user_replies.popleft()
        return await (await self.models.get("user")).complete(request)
