"""The kinds of task that only read: question and roundup."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from misstep.core.values import JsonObject, encode, scalars
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ProbeCall, ToolProfile, search_value
from misstep.generate.tools.questions import Question, questions_on, subject_of
from misstep.generate.tools.records import FOLDER
from misstep.generate.tools.references import name_records, tables_in
from misstep.generate.tools.task_draft import TaskDraft
from misstep.generate.tools.wording import bullets, quoted
from misstep.text.tokens import mentions
from misstep.text.words import field_phrase

MAX_ROUNDUP = 3
MAX_OTHER_LOOKUPS = 40  # tried, as other ways to an answer

_NOTHING_TO_CHECK = "the result has no answer that can be checked"


async def draft_question(tool: ToolProfile, prober: ToolProber) -> TaskDraft:
    """Draft a task that asks for one fact or list."""
    draft, probe = TaskDraft("question"), await prober.require_call(tool)
    if not (questions := list(questions_on(probe))):
        raise UnusableTask(_NOTHING_TO_CHECK)
    form = prober.random.choice(sorted({question.form for question in questions}))
    question = prober.random.choice([each for each in questions if each.form == form])
    await name_records(probe, draft, prober, describe=prober.random.random() < 0.4)
    await _ask({probe: question}, draft, prober)
    return draft


async def draft_roundup(tool: ToolProfile, prober: ToolProber) -> TaskDraft:
    """Draft a task that asks for a fact about each of several records."""
    draft, first = TaskDraft("roundup"), await prober.require_call(tool)
    if first.target is None or first.target.is_person or len(first.values) > 1:
        raise UnusableTask("the tool does not tell about one record")
    asked: dict[ProbeCall, Question] = {}
    for record in prober.similar_records(first.target)[: 2 * MAX_ROUNDUP]:
        probe = await prober.look_up(tool, tool.assign_records([record]), user=first.user)
        taken = scalars([question.answer for question in asked.values()])
        forms = {question.form for question in asked.values() if not record.is_path}
        fitting = [
            question
            for question in (questions_on(probe) if probe.error is None else ())
            if question.is_literal and "{it}" in question.text and forms <= {question.form}
            if taken.isdisjoint(question.values)
        ]
        if fitting and len(asked) < MAX_ROUNDUP:
            asked[probe] = prober.random.choice(fitting)
    if len(asked) < 2:
        raise UnusableTask("the records have no exact fact in which they differ")
    await name_records(first, draft, prober, describe=False)
    await _ask(asked, draft, prober)
    return draft


async def _ask(asked: dict[ProbeCall, Question], draft: TaskDraft, prober: ToolProber) -> None:
    """Add the questions with their checks, and every set of look-ups that answers them."""
    for probe, question in asked.items():
        if "{it}" in question.text:
            draft.asks.append(question.text.replace("{it}", _subject_words(probe, draft)))
        elif question.stands_alone:
            draft.asks.append(question.text)
        else:
            draft.asks += [draft.request(probe), question.text]
    if len(asked) > 1:
        draft.asks = [f"Answer each of these:{bullets(draft.asks)}"]
    first, question = next(iter(asked.items()))
    values = [value for each in asked.values() for value in each.values]
    if any(mentions(" ".join([*draft.opening, *draft.asks]), value) for value in values):
        raise UnusableTask("its words give the answer away")
    draft.checks = {"says": values} if question.is_literal else {"answer": question.answer}
    _set_topic_and_facts(asked, draft)
    if all(any(_answers(seen, p, q) for seen in draft.lookups) for p, q in asked.items()):
        return  # the look-up that finds the record tells that too
    routes = [_route(list(asked), draft)]
    for tool in [each for each in prober.lookups if each is not first.tool][:MAX_OTHER_LOOKUPS]:
        others = [await _other_lookup(tool, p, q, prober) for p, q in asked.items()]
        if all(others):
            routes.append(_route(list(filter(None, others)), draft))
    draft.add_routes(routes)


def _set_topic_and_facts(asked: dict[ProbeCall, Question], draft: TaskDraft) -> None:
    """Record what the questions test, so that no later task repeats it."""
    first, question = next(iter(asked.items()))
    draft.facts = {str(each.answer) + each.form for each in asked.values()}
    draft.facts |= {f"{probe.target.id} {q.form}" for probe, q in asked.items() if probe.target}
    subject = subject_of(first)
    about = subject.kind if subject and "{it}" in question.text else ""
    draft.topic = f"{about} {question.form}"
    if not (subject and subject.is_path):  # a roundup is too like a question for the same field
        draft.facts.add(draft.topic)
    elif len(asked) > 1:
        draft.topic = about
    elif not question.stands_alone:  # files of another type are read in another way
        draft.topic += PurePosixPath(str(subject.id)).suffix


def _subject_words(probe: ProbeCall, draft: TaskDraft) -> str:
    if probe.target:
        owners = [r for r in probe.records.values() if r not in (probe.target, draft.speaker)]
        return " of ".join(map(draft.name_of, [probe.target, *owners]))
    assert probe.searched_for
    facts = {p.name: search_value(probe.searched_for, p) for p in probe.tool.search_parameters}
    draft.stated += facts.values()
    if any(parameter.role == "query" for parameter in probe.tool.search_parameters):
        return " ".join([f"the {probe.searched_for.kind}", *map(quoted, facts.values())])
    details = " and ".join(f"the {field_phrase(name)} {quoted(v)}" for name, v in facts.items())
    return f"the {probe.searched_for.kind} with {details}"


def _route(probes: Sequence[ProbeCall], draft: TaskDraft) -> list[JsonObject]:
    """Return the steps for these look-ups, after the set-up that the plan still lacks."""
    setup = [draft.step(each) for each in draft.lacking(probes[0])[:-1]]
    steps = [draft.step(probe) for probe in probes]
    calls = list({_as_compared(step): step for step in steps}.values())
    if len(calls) < len(steps) and any(p.is_list for p in probes[0].parameters):
        lists = [key for key, value in calls[0]["args"].items() if isinstance(value, list)]
        calls[0]["args"] |= {key: [x for s in steps for x in s["args"][key]] for key in lists}
    return [*setup, {"parallel": calls}] if len(calls) > 1 else [*setup, *calls]


def _as_compared(step: JsonObject) -> bytes:
    free = {name for name, rule in step.get("compare", {}).items() if rule == "any"}
    return encode({name: value for name, value in step["args"].items() if name not in free})


async def _other_lookup(
    tool: ToolProfile, probe: ProbeCall, question: Question, prober: ToolProber
) -> ProbeCall | None:
    """Return a call of the tool that also gives the answer, from what the request says."""
    if tool.is_setup:
        return None
    subject = subject_of(probe)
    records = tool.assign_records([*probe.records.values(), *(subject.lineage if subject else ())])
    is_searchable = all(
        parameter.role == "query" and (records or not subject or search_value(subject, parameter))
        for parameter in tool.search_parameters
    )
    if is_searchable and tool.has_all_records(records):
        other = await prober.look_up(tool, records, None if records else subject, probe.user)
        is_walk = subject and subject.kind == FOLDER and subject in records.values()
        if other.error is None and (is_walk or _answers(other, probe, question)):
            return other
    # With other words, or other ids, it would show other rows of the same tables.
    is_free = all(p.role == "query" or p.is_list for p in tool.parameters if p.required)
    shows_the_same = _tables_of(tool.samples[0]) & _tables_of(probe)
    return tool.samples[0] if is_free and shows_the_same and not tool.setup else None


def _tables_of(probe: ProbeCall) -> set[tuple[str, ...]]:
    return {tuple(table.rows[0]) for table in tables_in(probe.result)}


def _answers(other: ProbeCall, probe: ProbeCall, question: Question) -> bool:
    """Return whether another look-up shows what the question asks of this one."""
    shown = "\n".join(map(str, scalars(other.result)))
    subject = probe.target
    is_about_it = (
        not subject
        or subject.is_path
        or subject in other.records.values()
        or mentions(shown, subject.id)
    )
    if subject and subject.text:  # only its text tells, whatever else may name the file
        return subject.text.strip() in shown
    return is_about_it and all(mentions(shown, value) for value in question.values)
