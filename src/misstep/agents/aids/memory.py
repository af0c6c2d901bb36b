"""A3 to A5: keeping hold of values and of where the job stands."""

from functools import cached_property
from itertools import chain, count

from msgspec.structs import replace

from misstep.agents.aids.aid import Aid, own_tool
from misstep.core.chat import ToolCall
from misstep.core.errors import unknown
from misstep.core.expressions import as_text
from misstep.core.leaves import scalars
from misstep.core.values import Json, call_text, encode, shorten
from misstep.core.world import Response, failed, returned
from misstep.worlds.unfamiliar.words import words_in

LONG_RESULT = 1200  # characters
_MOST_KEYS, _MOST_STEPS, _DEEPEST_OUTLINE = 40, 12, 4
_VERBS = frozenset({"get", "find", "list", "fetch", "read", "search", "lookup", "query"})


class Store(Aid):
    """An aid that keeps texts by name."""

    @cached_property
    def kept(self) -> dict[str, str]:
        return {}

    def keep(self, call: ToolCall, response: Response) -> str:
        """Store a result under a name that says what it is of, such as `order_A17`."""
        words = words_in(call.name)
        subject = words[1:] if words[1:] and words[0] in _VERBS else words
        short = sorted(text for text in map(str, scalars(call.args)) if len(text) <= 24)
        stem = "_".join([*subject, *short[:2]]).replace(" ", "_")
        names = chain([stem], (f"{stem}_{number}" for number in count(2)))
        name = next(name for name in names if name not in self.kept)
        self.kept[name] = response.text
        return name

    def fetch(self, name: str) -> Response:
        self.log(f"read {name}")
        if name not in self.kept:
            return failed(unknown("name", name, self.kept))
        return returned(self.kept[name])


class Memory(Store):
    """Every result and all that the user says is stored; the model adds its decisions."""

    name = "memory"
    guidance = (
        "You have a working memory, which keeps every result and every message of the user's. "
        "Add your decisions and the user's constraints with remember. Use recall, and do not guess."
    )
    own_tools = (
        own_tool("remember", "Store a note in memory.", key="A short name.", value="The note."),
        own_tool("recall", "Read one entry of the memory.", key="Its name."),
    )

    async def answer(self, call: ToolCall) -> Response:
        key = as_text(call.args.get("key", ""))
        if call.name == "recall":
            return self.fetch(key)
        if not key or "value" not in call.args:
            return failed("remember takes a key and a value", "invalid_arguments")
        self.kept[key] = as_text(call.args["value"])
        self.log(f"stored {key} = {self.kept[key]}")
        return returned("Stored.")

    async def amend(self, call: ToolCall, response: Response) -> Response:
        if response.error is None:
            self.keep(call, response)
        return response

    def note(self) -> str:
        self.kept.update({f"user_{n}": text for n, text in enumerate(self.requests(), 1)})
        return f"[In memory: {', '.join(shorten(k, 80) for k in list(self.kept)[-_MOST_KEYS:])}]"


class Names(Store):
    """Labels each result, and gives a long one in outline."""

    name = "names"
    own_tools = (own_tool("read_result", "Read a shortened result whole.", name="Its name."),)

    async def answer(self, call: ToolCall) -> Response:
        return self.fetch(as_text(call.args.get("name", "")))

    async def amend(self, call: ToolCall, response: Response) -> Response:
        if response.error is not None:
            return response
        name = self.keep(call, response)
        if len(response.text) <= LONG_RESULT or self.spec("read_result"):
            return replace(response, text=f"{name} = {response.text}")
        outline = shorten(encode(_outline(response.value)).decode(), LONG_RESULT // 2)
        self.log(f"shortened {name} from {len(response.text):,} characters")
        return replace(response, text=f"{name} = {outline}\n[Shortened; read_result has it all.]")


def _outline(value: Json, depth: int = 0) -> Json:
    if isinstance(value, str):
        return shorten(value, 80 if depth else LONG_RESULT)
    if not isinstance(value, dict | list):
        return value
    if depth >= _DEEPEST_OUTLINE:
        return "{…}" if isinstance(value, dict) else "[…]"
    if isinstance(value, dict):
        return {key: _outline(item, depth + 1) for key, item in value.items()}
    more = [f"… {len(value) - 2} more"] if len(value) > 2 else []
    return [_outline(item, depth + 1) for item in value[:2]] + more


class Recap(Aid):
    """Restates the goal and the steps so far, so before and after every change."""

    name = "recap"

    @cached_property
    def steps(self) -> list[str]:
        return []

    async def amend(self, call: ToolCall, response: Response) -> Response:
        spec = self.spec(call.name)
        deed = "Changed" if spec and spec.writes else "Read"
        what = deed if response.error is None else "Failed"
        outcome = shorten(response.error or response.text, 100)
        self.steps.append(f"{what}: {shorten(call_text(call.name, call.args), 160)} → {outcome}")
        return response

    def note(self) -> str:
        if not self.steps:
            return ""
        recent = len(self.steps) - _MOST_STEPS
        shown = [s for n, s in enumerate(self.steps) if n >= recent or s.startswith("Changed")]
        goal = shorten(" ".join(self.requests()), 800)
        return "\n".join([f"[Recap. The user asked: {goal}", *shown]) + "]"
