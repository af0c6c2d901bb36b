"""One task as it is being built: its plan, and the words that go with it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from misstep.core.values import Json, JsonObject
from misstep.generation.english import plural, series, slug, unused
from misstep.generation.plans import arranged, literal
from misstep.generation.tools.lab import Deed
from misstep.generation.tools.records import Record

# Stands for a record until the whole text is known: its number, the form, and the form's word.
_MARK = re.compile("\ue000(\\d+)\\|(\\w*)\\|([^\ue001]*)\ue001")


_HASH = re.compile("[0-9a-f]{40}")


@dataclass
class Mention:
    """How a request speaks of a record, and how the plan gets its id."""

    full: str  # enough to find it
    short: str  # enough once the look-ups have been spelt out
    source: str | None = None  # the plan's expression for its id
    step: str | None = None  # the step that finds it
    is_me: bool = False
    is_id: bool = False  # the words are its kind and its id


@dataclass
class Script:
    kind: str
    mentions: dict[Record, Mention] = field(default_factory=dict)
    opening: list[str] = field(default_factory=list)  # sentences that both wordings begin with
    commands: list[str] = field(default_factory=list)  # the explicit wording, step by step
    wishes: list[str] = field(default_factory=list)  # the indirect one, in sentences
    stated: list[Json] = field(default_factory=list)  # the values that the words must hold
    says: list[Json] = field(default_factory=list)
    checks: JsonObject = field(default_factory=dict)
    closing: list[JsonObject] = field(default_factory=list)  # steps that are no calls
    user: JsonObject | None = None
    may_be_me: bool = True
    deeds: dict[str, Deed] = field(default_factory=dict)  # by the name of their step
    steps: dict[str, list[JsonObject]] = field(default_factory=dict)
    upstream: dict[str, frozenset[str]] = field(default_factory=dict)
    tools: set[str] = field(default_factory=set)

    def mark(self, record: Record, form: str = "", word: str = "") -> str:
        """Forms: `of` for the record's `word`; `aside` for `word` and it, unless that is known."""
        return f"\ue000{list(self.mentions).index(record)}|{form}|{word}\ue001"

    def marks(self, records: Sequence[Record]) -> str:
        if len(records) > 1 and all(self.mentions[record].is_id for record in records):
            ids = [self.mentions[r].full.removeprefix(f"{r.kind} ") for r in records]
            return f"{plural(records[0].kind)} {series(ids)}"
        lead, phrases = f"the {records[0].kind} called ", [self.mentions[r].full for r in records]
        if len(records) > 1 and all(p.startswith(lead) and p.endswith('"') for p in phrases):
            names = [phrase.removeprefix(lead) for phrase in phrases]
            return f"the {plural(records[0].kind)} called {series(names)}"
        return series([self.mark(record) for record in records])

    def step_for(self, deed: Deed) -> str | None:
        """The step that has made this very look-up."""
        same = (
            n
            for n, d in self.deeds.items()
            if (d.tool, d.args, d.after) == (deed.tool, deed.args, deed.after)
        )
        return None if deed.tool.spec.writes else next(same, None)

    def add(self, deed: Deed, after: Iterable[str] = (), sources: Mapping[str, str] = {}) -> str:
        """Add the call as a step, after those that give its arguments, and return its name."""
        if known := self.step_for(deed):
            return known
        noun = deed.made.kind if deed.made else "_".join(deed.tool.name.nouns[-2:])
        name = unused(re.sub(r"^(?=\d)|^error$|^$", "result", slug(noun)), self.steps)
        found = [self.mentions[r].step for r in deed.records.values() if r in self.mentions]
        earlier = [self.upstream[step] for step in (*found, *after) if step]
        self.upstream[name] = frozenset([name]).union(*earlier)
        self.deeds[name], self.steps[name] = deed, [{**self.call_data(deed, sources), "as": name}]
        return name

    def call_data(self, deed: Deed, sources: Mapping[str, str] = {}) -> JsonObject:
        self.tools.add(deed.tool.spec.name)
        args = {name: _literals(value) for name, value in deed.args.items()}
        compare: JsonObject = {}
        for need in deed.tool.needs:
            mention = (
                self.mentions.get(deed.records[need.name]) if need.name in deed.records else None
            )
            source = sources.get(need.name) or (mention and not need.by and mention.source)
            if source and (
                need.name in sources or deed.records[need.name].id in _items(args[need.name])
            ):
                args[need.name] = [f"${{{source}}}"] if need.many else f"${{{source}}}"
            elif is_open(deed, need.name):
                compare[need.name] = "any"
            elif need.name in deed.records and _HASH.fullmatch(str(args[need.name])):
                compare[need.name] = {"regex": f"^{args[need.name][:7]}"}  # it may be cut short
            elif need.role == "text" and need.name in args and not need.many:
                compare[need.name] = "text"
        return {
            "tool": deed.tool.spec.name,
            "args": args,
            **({"compare": compare} if compare else {}),
        }

    def plan(self) -> list[JsonObject]:
        steps = arranged(list(self.steps), self.upstream, self.steps)
        return [*_tidied(steps, str(steps)), *self.closing]

    def render(self, text: str, explicit: bool) -> str:
        """Name each record in full the first time, and briefly after that."""
        records, named = list(self.mentions), set[Record]()

        def words(match: re.Match[str]) -> str:
            record, form, word = records[int(match[1])], match[2], match[3]
            mention = self.mentions[record]
            is_only = sum(other.kind == record.kind for other in records) == 1
            if form == "aside" and (mention.is_me or (record in named and is_only)):
                return ""
            if mention.is_me:
                return f"my {word}" if form == "of" else "my account"
            phrase = mention.short if explicit or record in named else mention.full
            if record in named and is_only and not phrase.startswith("my "):
                phrase = f"that {record.kind}"
            named.add(record)
            phrase = _MARK.sub(words, phrase)
            return {"of": f"the {word} of {phrase}", "aside": f" {word} {phrase}"}.get(form, phrase)

        return _MARK.sub(words, text)


def is_open(deed: Deed, parameter: str) -> bool:
    """Whether any value will do: a search's words, or an option of a look-up."""
    need = next(need for need in deed.tool.needs if need.name == parameter)
    return not deed.tool.spec.writes and (need.role == "query" or not need.required)


def _items(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _literals(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _literals(item) for key, item in value.items()}
    return list(map(_literals, value)) if isinstance(value, list) else literal(value)


def _tidied(data: Json, whole: str) -> Json:
    """The steps without names that nothing uses, and without lists around single branches."""
    if isinstance(data, list):
        return [_tidied(item, whole) for item in data]
    if "tool" in data:
        is_used = re.search(rf"(\$\{{|\|\| ){data.get('as')}\b", whole)
        return {key: value for key, value in data.items() if key != "as" or is_used}
    if "parallel" in data:
        return {"parallel": [b[0] if len(b) == 1 else b for b in _tidied(data["parallel"], whole)]}
    return {"one_of": _tidied(data["one_of"], whole)} if "one_of" in data else data
