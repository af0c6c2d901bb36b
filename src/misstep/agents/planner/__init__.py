"""`plan`: the model writes a whole workflow, repairs what a dry run finds, and then it is run."""

from contextlib import AbstractAsyncContextManager

from misstep.agents.aids.dry_run import known_results
from misstep.agents.in_text.turns import opening_turns, text_request
from misstep.agents.native import with_model
from misstep.agents.planner.checking import problems_in
from misstep.agents.planner.player import ModelPlayer
from misstep.agents.planner.reading import Unreadable, read_plan
from misstep.agents.relay import Forfeit
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models, Reply, Said, Turn
from misstep.core.plan import Plan
from misstep.core.settings import Settings
from misstep.core.tasks import Task

REPAIRS = 2
MOST_PROBLEMS = 10

RULES = """\
Do not call the tools yourself. Write the whole job as one plan: a YAML list of steps in a fenced \
block. It is checked, and then runs without you. These are the kinds of step:
```yaml
- {tool: NAME, args: {PARAMETER: VALUE}, as: found}  # `as` names the result
- {tool: NAME, args: {id: "${found.id}"}, retry: {times: 3, backoff: 1}}
- if: found.size > `90` && found.kind == 'disk'
  then: [STEP]
  else: [STEP]
- {for_each: found.items, as: item, do: [STEP]}
- {try: [STEP], on_error: [STEP], finally: [STEP]}  # error.message says what failed
- one_of: [[STEP], [STEP]]  # the next is tried if one fails
- parallel: [STEP, STEP]
- wait: 30  # seconds
- stop: "Why the job cannot be done."
- say: "The answer for the user, such as ${found.total}."
```
Conditions and ${…} are JMESPath over the named results: numbers go in backticks and text in \
single quotes. `retry` repeats a call after any error, and doubles its wait each time. A call that \
fails outside try or one_of ruins the plan."""
WITH_USER = (
    "What you say reaches the user when the plan ends. If they reply, you write the next plan, in "
    "which earlier names are gone. So to ask a question, end the plan with it."
)


async def play(stage: Stage, _task: Task) -> None:
    turns, player = opening_turns(stage), ModelPlayer(stage)
    while True:
        words = await player.play(await _draft(stage, turns))
        if (heard := await stage.say(words)) is None:
            return
        turns.append(Said("\n".join(["The plan has run.", *player.results, f"User: {heard}"])))


async def _draft(stage: Stage, turns: list[Turn]) -> Plan:
    """The first plan that checks out; else the last, if it can be read, as a check may be wrong."""
    rules = f"{RULES} {WITH_USER}" if stage.has_user else RULES
    for repairs_left in range(REPAIRS, -1, -1):
        reply = await stage.think(text_request(stage, turns, rules))
        turns.append(Reply(text := reply.text))
        # On the record as reasoning, so that no check takes a draft for words to the user.
        reply.reasoning, reply.text = f"{reply.reasoning}\n{text}".strip(), ""
        steps, problems = _checked(text, stage)
        if steps and not (problems and repairs_left):
            return steps
        listed = "\n".join(f"- {problem}" for problem in problems[:MOST_PROBLEMS])
        reply.reasoning += f"\n\nThe check found:\n{listed}"
        turns.append(Said(f"Nothing has run. Write the whole plan again, and fix:\n{listed}"))
    raise Forfeit(f"the plan was still malformed after {REPAIRS} repairs: {problems[0]}")


def _checked(text: str, stage: Stage) -> tuple[Plan, list[str]]:
    tools = {spec.name: spec for spec in stage.tools()}
    try:
        steps = read_plan(text, tools)
    except Unreadable as error:
        return (), [str(error)]
    return steps, problems_in(steps, tools, known_results(stage))


def start(_: str, _settings: Settings, models: Models) -> AbstractAsyncContextManager[Agent]:
    return with_model(play, models)
