"""What a run knows of its agent's prompt, tools and files, and how that differs in another run."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import unified_diff
from itertools import islice

import msgspec
from msgspec import Struct

from misstep.analysis.tool_effects import ToolEffects, read_effects
from misstep.core.secrets import without_credentials
from misstep.core.values import JsonObject, digest
from misstep.runner.runfile import RunFile

MAX_EPISODES_READ = 200

_MAX_LINE_LENGTH = 200
_SENTENCE_END = re.compile(r"(?<=[.!?;]) +|(?<=。)")


class AgentSetup(Struct, omit_defaults=True, kw_only=True):
    """An agent's prompt, tools and files, as far as its run recorded them."""

    prompt: list[str] | None = None  # the lines of its system prompts; None if none was recorded
    is_suites_prompt: bool = False  # only the suite's instructions, to which an agent may add
    # A digest of each line that only one episode was sent, such as the time or a customer's name.
    rare_lines: list[str] = []
    tools: dict[str, list[str]] = {}  # each one's definition; empty if only its name is known
    files: dict[str, str] = {}  # a digest of each
    effects: ToolEffects = {}  # of an application's calls


def read_setup(run: RunFile) -> AgentSetup:
    """Read the set-up from a run's header, and from its first episodes of each task."""
    header, places = run.header, {task: place for place, task in enumerate(run.tasks())}
    keys = sorted(run.outcomes(), key=lambda k: (k.trial, k.faults, places.get(k.stored_id, 0)))
    prompts: list[str] = []
    offered: dict[str, JsonObject] = {}
    episodes = list(filter(None, map(run.episode, keys[:MAX_EPISODES_READ])))
    for episode in episodes:
        if episode.system_prompt or episode.own_tools:
            prompts.append(episode.system_prompt or "")
        for tool in episode.own_tools or ():
            offered.setdefault(tool["name"], tool)
    if is_suites := not prompts and header.instructions is not None:
        prompts = [header.instructions or ""]
    lines, rare = _recurring_lines(prompts)
    tools = {name: _definition(tool) for name, tool in offered.items()}
    return AgentSetup(
        prompt=lines if prompts else None,
        is_suites_prompt=is_suites,
        rare_lines=sorted(set(map(_short_digest, rare))),
        tools=tools or {name: [] for name in header.tools},
        files=header.code,
        effects=read_effects((each for each in episodes if each.own_tools), header.created),
    )


def _recurring_lines(prompts: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the lines that several of the prompts have, in order, and those that only one has."""
    uses = Counter[tuple[str, int]]()
    for prompt, episodes in Counter(prompts).items():
        seen = Counter[str]()  # a line that a prompt repeats is kept each time
        for line in without_credentials(prompt).splitlines():
            seen[line] += 1
            uses[line, seen[line]] += episodes
    least = min(2, len(prompts))
    return (
        [line for (line, _), count in uses.items() if count >= least],
        [line for (line, _), count in uses.items() if count < least],
    )


def _definition(tool: JsonObject) -> list[str]:
    """Return a tool's description, a line for each parameter, and the rest of its schema."""
    schema = dict(tool.get("parameters") or {})
    parameters = schema.pop("properties") if isinstance(schema.get("properties"), dict) else {}
    lines = [
        tool.get("description") or "",
        *(f"parameter {name}: {_as_json(value)}" for name, value in sorted(parameters.items())),
        *(f"{key}: {_as_json(value)}" for key, value in sorted(schema.items())),
    ]
    return without_credentials("\n".join(lines)).splitlines()


def _as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value, order="sorted"), indent=0).decode()


def _short_digest(line: str) -> str:
    return digest(line)[:12]


def setup_diff(old: AgentSetup, new: AgentSetup) -> Iterator[tuple[str, list[str]]]:
    """Yield a title and the lines of a diff, for the prompt and for each tool that differs."""
    if old.prompt is not None and new.prompt is not None:
        before, after = _less(old.prompt, new.rare_lines), _less(new.prompt, old.rare_lines)
        if before != after:
            yield prompt_name(old, new), _diff(before, after)
    if not (old.tools and new.tools):  # a run whose tools are unknown has lost none
        return
    for name in old.tools | new.tools:
        if name not in new.tools:
            yield f"tool {name}", ["-(no longer offered)"]
        elif name not in old.tools:
            yield f"tool {name}", [f"+{line}" for line in ("(new)", *new.tools[name])]
        elif old.tools[name] and new.tools[name] and old.tools[name] != new.tools[name]:
            yield f"tool {name}", _diff(old.tools[name], new.tools[name])


def prompt_name(old: AgentSetup, new: AgentSetup) -> str:
    """Return what two runs' prompts are, so that a report claims no more than they recorded."""
    is_suites = old.is_suites_prompt or new.is_suites_prompt
    return "suite's instructions" if is_suites else "system prompt"


def _less(lines: list[str], digests: Iterable[str]) -> list[str]:
    unwanted = set(digests)
    return [line for line in lines if not line.strip() or _short_digest(line) not in unwanted]


def _diff(before: list[str], after: list[str]) -> list[str]:
    lines = unified_diff(_in_pieces(before), _in_pieces(after), n=1, lineterm="")
    changes = [" …" if line.startswith("@@") else line for line in islice(lines, 3, None)]
    return changes or [" (only white space)"]


def _in_pieces(lines: list[str]) -> list[str]:
    """Break long lines into sentences, so that a small edit to a paragraph is a small diff."""
    pieces = []
    for line in lines:
        if len(line) <= _MAX_LINE_LENGTH:
            pieces.append(line)
        else:
            for sentence in _SENTENCE_END.split(line):
                pieces += textwrap.wrap(sentence, _MAX_LINE_LENGTH)
    return pieces


def edited_files(old: AgentSetup, new: AgentSetup) -> list[str]:
    """Return the agent's files that both runs have, with other contents."""
    return [name for name, mark in new.files.items() if old.files.get(name, mark) != mark]
