"""The checks of a regression task: the calls that worked, and what the agent told of them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice

from misstep.core.compare import normalize_text
from misstep.core.errors import Location
from misstep.core.records import Call
from misstep.core.schema import subschemas
from misstep.core.values import Json, JsonObject, Scalar, field_name, leaves, scalars
from misstep.core.world import Tools
from misstep.plans.expressions import escape_placeholders, jmespath_of
from misstep.regression.turns import UserTurn
from misstep.text.requests import asking_sentences
from misstep.text.tokens import Token, find_spans, is_chinese, mentions, normalize, tokenize
from misstep.text.words import has_word, name_parts, singular, slug, unique_name

MAX_SAID_LENGTH = 40  # of a value that `says` looks for; an agent may reword anything longer
MAX_VALUES_READ = 500  # of one result
MAX_GREETING_WORDS = 3  # and marks, before the user's name
MAX_LABEL_WORDS = 6  # text with a figure in it is an address or a product up to here

# Arguments by the last word of their names.
_COMPOSED = {"note", "summary", "reason", "comment", "description", "message", "body", "memo"}
_COMPOSED |= {"detail", "explanation", "justification", "remark", "thought", "input"}
_OFTEN_CHOSEN = {"reason", "input"}  # from a fixed few
_TITLES = {"title", "subject", "headline"}  # which the user may have dictated
_SEARCH = {"query", "q", "search", "keyword", "term", "question"}
_CODE = {"sql", "query", "statement", "command", "cmd", "code", "script", "expression", "patch"}
_CODE |= {"path", "file", "filename", "url"}
_NOT_PROSE = re.compile(r"[=<>|{}\\]")
_QUOTES = "\"'`“”‘’«»「」"


class PlanWriter:
    """Writes one conversation's calls as a plan. `writes` says whether a call may change things."""

    def __init__(
        self, turns: Sequence[UserTurn], tools: Tools, writes: Callable[[Call], bool]
    ) -> None:
        self.turns, self.tools, self.writes = turns, tools, writes
        self._told = "\n".join(turn.text for turn in turns)

    def steps(self, calls: Sequence[Call]) -> list[JsonObject]:
        """Return a step for each call. Those that were made together may come in any order."""
        plan: list[JsonObject] = []
        done: list[tuple[Call, JsonObject]] = []
        for _, turn in groupby(calls, key=lambda call: call.turn):
            together = [(call, self._step(call, done)) for call in turn]
            done += together
            steps = [step for _, step in together]
            plan += [{"parallel": steps}] if len(steps) > 1 else steps
        return plan

    def said(self) -> list[Scalar]:
        """Return one value from each answer that the agent looked up, if it changed nothing.

        An invented answer lacks it. Another agent may leave out the rest, so that is not asked for.
        """
        if any(call.took_effect and self.writes(call) for t in self.turns for call in t.calls):
            return []
        given = scalars([call.args for turn in self.turns for call in turn.calls])
        answers = (
            turn
            for turn in self.turns
            if turn.calls and turn.calls[-1].took_effect
            if turn is self.turns[-1] or not asking_sentences(turn.reply)
        )
        found = (next(self._values_told(turn, given), None) for turn in answers)
        return list(dict.fromkeys(value for value in found if value is not None))

    def _values_told(self, turn: UserTurn, given: set[Scalar]) -> Iterator[Scalar]:
        """Yield what the reply repeats from results, the likeliest to be the answer first.

        That is one whose field the user named; else the last call's, in the reply's order.
        """
        words, ranks = tokenize(turn.reply), dict[Scalar, tuple[bool, int, int]]()
        for age, call in enumerate(reversed(turn.calls)):
            for field, value in _short_values(call.value):
                spans = [] if value in given else find_spans(value, words)
                # Lists are numbered, and words such as "one" and "a" are everywhere.
                is_common = len(str(value)) == 1 and not _names_field(turn.reply, field)
                if not spans or is_common or mentions(self._told, value):
                    continue
                if not _is_form_of_address(field, spans[0], words):
                    rank = not _names_field(self._told, field), age, spans[0].start
                    ranks[value] = min(rank, ranks.get(value, rank))
        yield from sorted(ranks, key=ranks.__getitem__)

    def repeats_new_id(self) -> bool:
        """Return whether the user passed on a value that a write of this conversation made."""
        made: set[Scalar] = set()
        known: set[Scalar] = set()
        for turn in self.turns:
            for call in turn.calls:
                used = scalars(call.args)
                if any(mentions(self._told, value) for value in used & made):
                    return True
                known |= used
                if self.writes(call):
                    made |= scalars(call.value) - known
                else:
                    known |= scalars(call.value)
        return False

    def _step(self, call: Call, done: Sequence[tuple[Call, JsonObject]]) -> JsonObject:
        seen = normalize_text(" ".join(earlier.result or "" for earlier, _ in done))
        compare: JsonObject = {}

        def written(value: Json, path: Location) -> Json:
            if isinstance(value, dict):
                return {key: written(item, (*path, key)) for key, item in value.items()}
            if isinstance(value, list):
                return [written(item, (*path, n)) for n, item in enumerate(value)]
            if placeholder := self._placeholder(value, path, done):
                return placeholder
            if isinstance(value, str) and (rule := self._rule(call, path, value, seen)):
                compare[".".join(map(str, path))] = rule
            return escape_placeholders(value)

        step = {"tool": call.tool, "args": written(call.args, ())}
        if compare:
            step["compare"] = compare
        if call.actor == "user":
            step["actor"] = "user"
        return step

    def _placeholder(
        self, value: Json, path: Location, done: Sequence[tuple[Call, JsonObject]]
    ) -> str | None:
        """Return a reference to the write that made this id, since another world gives another."""
        if not scalars(value):
            return None
        name = name_parts(field_name(path))[-1:]
        for call, step in done:
            places = [at for at, leaf in leaves(call.value) if _is_same(leaf, value)]
            if any(_is_same(leaf, value) for _, leaf in leaves(call.args)):
                return None
            # A small number may be anywhere by chance, so its field must be named alike.
            named = [at for at in places if name_parts(field_name(at))[-1:] in (name, ())]
            if fitting := named or (places if isinstance(value, str) else []):
                if not self.writes(call) or mentions(self._told, value):
                    return None
                taken = {other.get("as", "") for _, other in done}
                step.setdefault("as", unique_name(_result_name(call.tool), taken))
                return f"${{{step['as']}{jmespath_of(fitting[0])}}}"
        return None

    def _rule(self, call: Call, path: Location, value: str, seen: str) -> str | None:
        """Return how loosely to compare a text, or None if it must be the very same."""
        spec, text = self.tools.get(call.tool), normalize_text(value)
        schemas = subschemas(spec.parameters) if spec and spec.parameters else []
        if not text or any(value in (each.get("enum") or ()) for each in schemas):
            return None
        kind = singular("".join(name_parts(field_name(path))[-1:]))
        if kind in _SEARCH and not self.writes(call):
            return "any"  # what it found is checked by what the agent goes on to do or say
        if kind in _CODE:
            return None
        told, size = normalize_text(self._told), len(text if is_chinese(text) else text.split())
        if re.search(f"[{_QUOTES}]{re.escape(text)}[.,]?[{_QUOTES}]", told):
            return "text"
        if kind in _COMPOSED:
            may_be_choice = kind in _OFTEN_CHOSEN and size == 1 and not schemas
            return None if may_be_choice else "any"
        if kind in _TITLES and text not in told and text not in seen:
            return "any"
        if size == 1 or text in seen or _NOT_PROSE.search(text):
            return None
        is_label = size <= (MAX_LABEL_WORDS if re.search(r"\d", text) else 2)
        return "text" if is_label or text in told else "any"


def _is_same(one: Json, other: Json) -> bool:
    return type(one) is type(other) and bool(one == other)


def _result_name(tool: str) -> str:
    """Return a name for a tool's result: `ticket` for `create_ticket`."""
    name = slug(tool).rpartition("_")[2]
    return name if name[:1].isalpha() and name != "error" else "result"


def _short_values(result: Json) -> Iterator[tuple[str, Scalar]]:
    """Yield the values of a result that an answer would repeat as they are, with their fields."""
    for path, leaf in islice(leaves(result), MAX_VALUES_READ):
        values: Iterable[Scalar] = scalars(leaf)
        is_prose = isinstance(leaf, str) and (not path or len(leaf) > MAX_SAID_LENGTH)
        if is_prose and len(leaf.split()) > 1:
            values = [t.text for t in tokenize(leaf) if re.search(r"\d", t.text) and not t.is_part]
        yield from ((field_name(path), v) for v in values if len(str(v)) <= MAX_SAID_LENGTH)


def _names_field(text: str, field: str) -> bool:
    plain = normalize(text)
    return any(has_word(plain, part, any_form=True) for part in name_parts(field) if len(part) > 2)


def _is_form_of_address(field: str, span: range, words: Sequence[Token]) -> bool:
    """Return whether a name only greets the user, as in "Hi Ada, …" or "Thanks, Ada!"."""
    is_name = name_parts(field)[-1:] in (("name",), ("firstname",), ("customer",))
    is_set_off = all(word.text in ",，!！.:\n" for word in words[span.stop : span.stop + 1])
    return (
        is_name and span.start <= MAX_GREETING_WORDS and is_set_off and span.stop < len(words) - 1
    )
