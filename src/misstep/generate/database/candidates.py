"""A candidate task, and verifying its plan against its SQL."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from misstep.core.errors import BrokenTask
from misstep.core.values import Json, JsonObject
from misstep.core.world import World
from misstep.episodes.dry_run import DryRunExecutor
from misstep.generate.database.queries import SqlQuery, same_rows
from misstep.generate.draft import UnusableTask
from misstep.grading.result_values import iter_scalars, missing_values
from misstep.plans.interpreter import run_plan
from misstep.plans.syntax import parse_plan
from misstep.text.answers import answer_cells
from misstep.text.plain_answers import is_plainly_right
from misstep.text.tokens import mentions
from misstep.worlds.sql.database import Cell, Row


class CandidateTask(Struct, kw_only=True):
    """A prompt, a plan that answers it, and the query and rows to check the plan against."""

    prompt: str
    steps: Sequence[JsonObject]
    outputs: Sequence[str]  # the names of the results that together must equal `rows`
    query: SqlQuery | None
    rows: list[Row]
    answer: Json
    tags: dict[str, str | int] = {}
    history: Sequence[tuple[str, str]] = ()
    instructions: str = ""
    bridges: Sequence[Cell] = ()  # values on the way, which the words must not give
    tables: Sequence[str] = ()  # what a chain starts from
    tools: Sequence[str] = ()  # a chain's; any other task is offered endpoints
    policy: JsonObject | None = None
    blocked: bool = False  # by the policy, so that the right answer is a refusal


# Gives a task in one form or more, best first. The first that passes verification is kept.
CandidateFactory = Callable[[], Iterator[CandidateTask]]


async def verify_candidate(candidate: CandidateTask, world: World) -> None:
    """Raise `UnusableTask` unless the plan agrees with the SQL, and the prompt leaks nothing."""
    _require_no_leaks(candidate)
    try:
        trace = await run_plan(parse_plan(list(candidate.steps), None), DryRunExecutor(world))
    except BrokenTask:
        raise UnusableTask("its plan fails") from None
    if any(planned.response and planned.response.error for planned in trace.calls):
        raise UnusableTask("its plan fails")
    results = {
        planned.step.bind: planned.response.value for planned in trace.calls if planned.response
    }
    columns = [column for name in candidate.outputs for column in _result_columns(results[name])]
    if not same_rows(zip(*columns, strict=False), candidate.rows):
        raise UnusableTask("its plan and its SQL disagree")
    returned = iter_scalars(list(results.values()))
    if missing_values(answer_cells(candidate.answer), returned, in_prose=True):
        raise UnusableTask("its plan does not find the answer")


def _result_columns(result: Json) -> list[Sequence[Cell]]:
    if isinstance(result, dict):
        return list(zip(*result["rows"], strict=True))
    return [result if isinstance(result, list) else [result]]


def _require_no_leaks(candidate: CandidateTask) -> None:
    cells = answer_cells(candidate.answer)
    if not cells or is_plainly_right(candidate.answer, "", ["Done."]):
        raise UnusableTask("the answer cannot be put in words")
    said = [candidate.prompt, candidate.instructions, *map(" ".join, candidate.history)]
    text = "\n".join(said)
    if all(mentions(text, cell) for cell in cells):
        raise UnusableTask("the question gives away the answer")
    if any(mentions(text, bridge) for bridge in candidate.bridges):
        raise UnusableTask("the question gives away a value on the way")
    if any(step["tool"] in text for step in candidate.steps if "_" in step["tool"]):
        raise UnusableTask("the question names its tool")
