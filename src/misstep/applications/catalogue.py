"""`ToolCatalogue`: what is known of an application's tools, which is learnt by watching it."""

import fnmatch
import glob
import re
from collections.abc import Collection, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView

from msgspec.structs import replace

from misstep.core.chat import ToolCall
from misstep.core.compare import Change, CompareRule, CompareRules
from misstep.core.values import MISSING
from misstep.core.world import Tools, ToolSpec
from misstep.worlds.wrappers import matches_any

# How the frameworks name a hand-off. It counts as one only if another agent then takes over.
HANDOFF_NAME = re.compile(r"transfer_?(back_?)?to|hand_?(off|over)", re.IGNORECASE)
# How they name the one argument of an agent that is offered as a tool.
SUB_AGENT_INPUT = re.compile(r"input|request|task|query|question|prompt|message|instruction")

MAX_PROMPTS = 200


def is_output_tool(name: str) -> bool:
    """Return whether this is how a framework names the tool that takes a structured answer."""
    return name.startswith("final_result") or name == "final_answer"  # Pydantic AI, smolagents


def place_of(change: Change) -> tuple[str, ...]:
    """Return the path that covers changes like this: its column, or else its whole table."""
    is_edit = len(change.path) > 2 and MISSING not in (change.before, change.after)
    return (str(change.path[0]), "*", str(change.path[2])) if is_edit else (str(change.path[0]),)


class ToolCatalogue:
    """An application's tools, shared by all the episodes of a run.

    `read_only` and `writes` are the suite's patterns. Any other tool writes once it has been seen
    to change the state.
    """

    def __init__(self, read_only: Sequence[str] = (), writes: Sequence[str] = ()) -> None:
        self.tools: Tools = {}  # replaced on each change, and never edited
        self.offered: set[str] = set()  # by the application
        self.named: Collection[str] = ()  # by the suite
        self.bookkeeping: CompareRules = ()  # what changes with no call, or in a `read_only` one
        self.uncompared: CompareRules = ()  # the tables that the suite leaves out
        self.entrances: dict[str, ToolCall] = {}  # the call that reaches the agent with each tool
        self.prompts: dict[str, None] = {}  # the first MAX_PROMPTS, since one may hold the time
        self.has_used_proxy = False
        self._read_only, self._writes = read_only, writes
        self._seen_reading: set[str] = set()

    @property
    def unseen(self) -> list[str]:
        """The tools that the suite names, and that have never been on offer."""
        return [name for name in self.named if name not in self.offered]

    def add_offer(self, specs: Iterable[ToolSpec]) -> None:
        """Add the tools that a request offers."""
        for spec in specs:
            if spec.name not in self.offered:
                self.offered.add(spec.name)
                self._put(replace(spec, writes=matches_any(spec.name, self._writes)))

    def add_prompt(self, prompt: str) -> None:
        """Add the system prompt of a request."""
        if len(self.prompts) < MAX_PROMPTS:
            self.prompts[prompt] = None

    def add_names(self, names: Iterable[str]) -> None:
        """Add tools that the suite names, with an open schema until they are offered."""
        for name in names:
            if name not in self.tools:
                self._put(ToolSpec(name, "", {}, matches_any(name, self._writes)))

    def add_effect(self, tool: str, has_changed_state: bool) -> None:
        """Note what a call of this tool did."""
        if not has_changed_state:
            self._seen_reading.add(tool)
        elif tool in self.tools and not self.writes(tool) and not self.is_declared(tool):
            self._put(replace(self.tools[tool], writes=True))

    def add_bookkeeping(self, paths: Iterable[Sequence[str]]) -> None:
        """Note that changes under these paths are no writes, and are not to be compared."""
        rules = (CompareRule(tuple(path), "any") for path in paths)
        self.bookkeeping = tuple(dict.fromkeys([*self.bookkeeping, *rules]))

    def add_entrance(self, call: ToolCall, tools: Iterable[str]) -> None:
        """Note that this hand-off, or call of a sub-agent, leads to these tools."""
        self.entrances = dict.fromkeys(tools, call) | self.entrances
        if call.name in self.tools and not self.tools[call.name].is_handoff:
            self._put(replace(self.tools[call.name], is_handoff=True))

    def writes(self, tool: str) -> bool:
        return tool in self.tools and self.tools[tool].writes

    def only_reads(self, tool: str) -> bool:
        """Return whether the tool is declared to read, or has done only that so far."""
        is_known = tool in self._seen_reading or self.is_declared(tool)
        return is_known and not self.writes(tool)

    def may_change_state(self, tool: str) -> bool:
        """Return False if every call of this tool has left the state as it was."""
        return self.writes(tool) or tool not in self._seen_reading

    def is_read_only(self, tool: str) -> bool:
        """Return whether the suite says that this tool only reads."""
        return matches_any(tool, self._read_only) and not self.writes(tool)

    def is_known(self, tool: str) -> bool:
        """Return whether the suite, or a call that worked, has shown if this tool writes."""
        return self.writes(tool) or self.only_reads(tool)

    def is_declared(self, tool: str) -> bool:
        """Return whether the suite says if this tool writes."""
        return matches_any(tool, [*self._read_only, *self._writes])

    def _put(self, spec: ToolSpec) -> None:
        self.tools = {**self.tools, spec.name: spec}


class NamedTools(Mapping[str, ToolSpec]):
    """A catalogue's tools as a suite's parser sees them, which notes the names that it asks for.

    While the catalogue is not complete, any name will do. A pattern that matches no tool yet passes
    for a name, which no call has; so does `writes`, while no tool is known to write.
    """

    def __init__(self, catalogue: ToolCatalogue, is_complete: bool) -> None:
        self._tools, self._is_complete = catalogue.tools, is_complete
        self.names: dict[str, None] = {}  # patterns and `writes` aside
        self.has_writes_rule = False

    def __getitem__(self, name: str) -> ToolSpec:
        if name == "writes":
            self.has_writes_rule = True
            is_open = not any(spec.writes for spec in self._tools.values())
        elif glob.has_magic(name):
            is_open = not (self._is_complete or fnmatch.filter(self._tools, name))
        else:
            self.names[name], is_open = None, not self._is_complete
        return self._tools.get(name, ToolSpec(name, "", {})) if is_open else self._tools[name]

    # Going through the tools names none of them.

    def values(self) -> ValuesView[ToolSpec]:
        return self._tools.values()

    def items(self) -> ItemsView[str, ToolSpec]:
        return self._tools.items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)
