"""A task record made ready to play and grade: its start, its plan and what the plan leaves."""

from functools import cached_property

from misstep.benchmarks.tau2.domains.common import HAND_OFF
from misstep.benchmarks.tau2.domains.toolkit import Domain
from misstep.benchmarks.tau2.environment import FAILURES, Environment
from misstep.benchmarks.tau2.messages import events_of, replay
from misstep.benchmarks.tau2.records import ACTORS, Action, InitialState, Mode, TaskRecord
from misstep.core.compare import Loosen, Rules
from misstep.core.errors import InputError
from misstep.core.frozen import Snapshot
from misstep.core.interpreter import Move, Walk
from misstep.core.plan import CallStep, Plan, Step, Try
from misstep.core.values import Json

# Arguments that a tool ignores, and lists whose order should not matter.
_FREE_TEXT = {(HAND_OFF, "summary"), ("suspend_line", "reason"), ("calculate", "expression")}
_UNORDERED = ("item_ids", "new_item_ids", "passengers", "payment_methods", "flights")


class Case:
    def __init__(self, domain: Domain, files: Snapshot, record: TaskRecord, mode: Mode) -> None:
        self.domain, self.record, self.mode, self.solo = domain, record, mode, mode == "solo"
        world = Environment(domain, files)
        try:
            _set_up(world, record.initial_state or InitialState())
            self.before_history = world.state
            history, problem = events_of(record.history)
            if problem:
                raise ValueError(f"in its history, {problem}")
            replay(history, world)
            world.sync()
        except FAILURES as error:
            raise InputError(f"the task {record.id!r} cannot be set up: {error}") from None
        self.start, world.solo = world.state, self.solo
        self.walk = Walk([])
        for step in [self._step(action) for action in record.gold] or self._first_look_up():
            args, count = step.args or {}, len(self.walk.moves)
            response = world.execute(step.tool, args, step.actor)
            after = frozenset([count - 1] if count else [])
            self.walk.moves.append(Move(step, args, after, frozenset(), False, response))
        self.solved = world.state

    @property
    def plan(self) -> Plan:
        """The gold actions. Some fail by design, and the rest still follow."""
        return tuple(map(_tolerant, self.walk.moves))

    @property
    def scenario(self) -> str:
        return self.record.user_scenario.text

    @cached_property
    def target(self) -> Snapshot:
        """What upstream compares with: the gold actions with no sync between them."""
        if self.domain.sync is None:
            return self.solved
        world = Environment(self.domain, self.start)
        for action in self.record.gold:
            world.execute(action.name, action.arguments, ACTORS[action.requestor], sync=False)
        return world.state

    @cached_property
    def customers(self) -> list[Json]:
        """The customers whom the scenario names by id, by email, or by name and zip code."""
        text = self.scenario.lower()
        return [user for user in self.start.get("users", {}).values() if _is_named(user, text)]

    def _step(self, action: Action) -> CallStep:
        actor = "agent" if self.solo else ACTORS[action.requestor]
        return CallStep(action.name, action.arguments, compare=_rules(action), actor=actor)

    def _first_look_up(self) -> list[CallStep]:
        """With no gold action, good play still looks the customer up before it answers."""
        if not self.domain.agent.toolkit.tool("get_user_details"):
            return []
        return [CallStep("get_user_details", {"user_id": u["user_id"]}) for u in self.customers[:1]]


def _set_up(world: Environment, initial: InitialState) -> None:
    if initial.initialization_data:
        world.merge(initial.initialization_data)
    for call in initial.initialization_actions or ():
        world.invoke(call)


def _rules(action: Action) -> Rules:
    compared = action.arguments if action.compare_args is None else action.compare_args
    free = [n for n in action.arguments if n not in compared or (action.name, n) in _FREE_TEXT]
    lists = [name for name in _UNORDERED if name in action.arguments]
    return (*(Loosen((n,), "any") for n in free), *(Loosen((n,), "unordered") for n in lists))


def _tolerant(move: Move) -> Step:
    fails = move.response is not None and move.response.error is not None
    return Try((move.step,), on_error=()) if fails else move.step


def _is_named(user: Json, text: str) -> bool:
    if user["user_id"] in text or "email" not in user:
        return bool(user["user_id"] in text)
    by_name = user["address"]["zip"] in text and " ".join(user["name"].values()).lower() in text
    return by_name or user["email"] in text
