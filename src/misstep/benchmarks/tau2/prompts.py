"""The prompts and tool descriptions: upstream's where the data folder holds them, else ours.

`misstep fetch` extracts upstream's from its source, which is parsed and never run.
"""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path

import docstring_parser
import msgspec
from msgspec import Struct

from misstep.benchmarks.data import DataFolder
from misstep.benchmarks.tau2.domains.toolkit import DomainFunction, Tau2Domain
from misstep.benchmarks.tau2.world import PreparedTask
from misstep.core.records import Actor
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import Tools, ToolSpec
from misstep.files.disk import atomic_write
from misstep.worlds.tool import ToolSignature

DONE = "done"

PROMPTS_FILE, SCHEMAS_FILE = "prompts.json", "tool_schemas.json"

# Digests of the two documents as upstream has them.
UPSTREAM_DIGESTS = {
    PROMPTS_FILE: "2fd3acea7697de0c813c971b",
    SCHEMAS_FILE: "345d8aa4ac54f8128b0a9d46",
}

_CONDUCT = (
    "You work in customer support, under the policy below, which you must keep to at all times. "
    "A turn of yours is either words for the customer or tool calls, never both."
)
_POLICY = "\n\n<policy>\n{{policy}}\n</policy>"
_OWN_PROMPTS = {
    "agent": _CONDUCT + _POLICY,
    "agent_oracle_plan": _CONDUCT
    + " The plan at the end solves this customer's problem. Carry it out with them."
    + _POLICY
    + "\n\n<plan>\n{{steps}}\n</plan>",
    "oracle_step_user": "{{n}}. Have the customer do this: {{call}}",
    "oracle_step_assistant": "{{n}}. Do this yourself: {{call}}",
    "agent_solo": "You work in customer support, under the policy below, which you must keep to at "
    "all times. The customer is away, so nobody reads what you write: settle the ticket at the end "
    "with tool calls alone. Once it is settled, call `done` by itself."
    + _POLICY
    + "\n\n<ticket>\n{{ticket}}\n</ticket>",
    "user": "{{guidelines}}\n\nThis is the part that you play:\n\n{{scenario}}",
    "greeting": "Hello, this is customer support. What can I do for you?",
}
_OWN_DONE = ToolSpec(DONE, "Close the ticket.", {"type": "object", "properties": {}})

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


class _FunctionSchema(Struct):
    name: str
    description: str
    parameters: JsonObject


class _ToolSchema(Struct):
    function: _FunctionSchema


class _ToolEntry(Struct):
    schema: _ToolSchema


class Tau2Prompts:
    """One domain's prompt templates and tool schemas. `label` says whose they are."""

    def __init__(self, folder: DataFolder, domain: Tau2Domain, own: bool) -> None:
        self.domain = domain
        names = [] if own else [name for name in UPSTREAM_DIGESTS if folder.glob(name)]
        found = {name: folder.read(name, JsonObject) for name in names}
        self.fingerprint = digest([_OWN_PROMPTS, found])
        is_upstream = {
            name: digest(document) for name, document in found.items()
        } == UPSTREAM_DIGESTS
        self.label = "upstream" if is_upstream else "custom" if found else "misstep"
        with folder.checking(PROMPTS_FILE):
            self.templates = _OWN_PROMPTS | msgspec.convert(
                found.get(PROMPTS_FILE, {}), dict[str, str]
            )
        with folder.checking(SCHEMAS_FILE):
            self._functions = _functions_by_name(found.get(SCHEMAS_FILE, {}), domain)

    def fill(self, prompt: str, **slots: object) -> str:
        """Fill in a template, in one pass, so that a slot's text is never taken for a slot."""
        template = self.templates.get(prompt, "")
        return re.sub(r"\{\{(\w+)\}\}", lambda slot: str(slots.get(slot[1], slot[0])), template)

    def agent_prompt(self, prepared: PreparedTask, policy: str) -> str:
        """Return the agent's system prompt for the task's mode."""
        if prepared.mode == "oracle":
            return self.fill("agent_oracle_plan", policy=policy, steps=self._steps(prepared))
        prompt = "agent_solo" if prepared.solo else "agent"
        return self.fill(prompt, policy=policy, ticket=prepared.record.ticket)

    def tools(self, solo: bool) -> Tools:
        """Return the tools, in the order offered. A solo agent has the user's too, and `done`."""
        specs = []
        for side in self.domain.sides:
            actor: Actor = "agent" if solo or side is self.domain.agent else "user"
            specs += [self._spec(f, actor) for f in side.toolkit.functions.values() if f.is_tool]
        if solo:
            done = self._functions.get(DONE)
            specs.append(ToolSpec(DONE, done.description, done.parameters) if done else _OWN_DONE)
        return {spec.name: spec for spec in specs}

    def _spec(self, tool: DomainFunction, actor: Actor) -> ToolSpec:
        if given := self._functions.get(tool.name):
            return ToolSpec(tool.name, given.description, given.parameters, tool.writes, actor)
        own = ToolSignature(tool.code, tool.name)
        return ToolSpec(tool.name, own.description, own.schema, tool.writes, actor)

    def _steps(self, prepared: PreparedTask) -> str:
        lines = []
        for number, action in enumerate(prepared.record.gold, 1):
            call = f"{action.name}({', '.join(f'{k}={v}' for k, v in action.arguments.items())})"
            lines.append(self.fill(f"oracle_step_{action.requestor}", n=number, call=call))
        return "\n".join(lines)


def _functions_by_name(schemas: JsonObject, domain: Tau2Domain) -> dict[str, _FunctionSchema]:
    sides = msgspec.convert(schemas.get(domain.name, {}), dict[str, list[_ToolEntry]])
    listed = [entry.schema for entries in sides.values() for entry in entries]
    if stop := schemas.get("solo_stop_tool"):
        listed.append(msgspec.convert(stop, _ToolSchema))
    return {schema.function.name: schema.function for schema in listed}


def extract_prompts(folder: Path) -> None:
    """Write the prompts and the tool schemas as JSON, in a folder that holds upstream's source."""
    source = folder / "src" / "tau2"
    documents = {PROMPTS_FILE: _prompts(source), SCHEMAS_FILE: _schemas(source)}
    for name, document in documents.items():
        with atomic_write(folder / name) as draft:
            draft.write_bytes(json.dumps(document, indent=1).encode())


class _ParsedSource:
    """Python files as syntax trees, with their assignments and definitions by name."""

    def __init__(self, *paths: Path) -> None:
        self.nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
        self.named: dict[str, ast.AST] = {}
        for node in self.nodes:
            match node:
                case ast.Assign([ast.Name(name)], value):
                    self.named.setdefault(name, value)
                case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                    self.named.setdefault(name, node)

    def text(self, name: str, *slots: str) -> str:
        return _string_literal(self.named[name], slots)

    def sentence(self, opening: str, *slots: str) -> str:
        """Return the first f-string that opens with these words and has this many slots."""
        strings = (node for node in self.nodes if isinstance(node, ast.JoinedStr))
        texts = (_string_literal(s, slots) for s in strings if len(s.values) >= 2 * len(slots))
        return next(text for text in texts if text.startswith(opening))


def _string_literal(node: ast.AST, slots: tuple[str, ...]) -> str:
    """Return a string literal's text, with `slots` in place of an f-string's expressions."""
    match node:
        case ast.Call(ast.Attribute(value, "strip")):
            return _string_literal(value, slots).strip()
        case ast.Call(keywords=keywords):
            return next(_string_literal(k.value, slots) for k in keywords if k.arg == "content")
        case ast.JoinedStr(parts):
            left = iter(slots)
            return "".join(
                str(part.value) if isinstance(part, ast.Constant) else next(left, "")
                for part in parts
            )
    assert isinstance(node, ast.Constant)
    return str(node.value)


def _prompts(source: Path) -> dict[str, str]:
    agent = _ParsedSource(source / "agent/llm_agent.py")
    user = _ParsedSource(source / "user/user_simulator.py")
    judge = _ParsedSource(source / "evaluator/evaluator_nl_assertions.py")

    def system(frame: str, instruction: str) -> str:
        words = agent.text(instruction).format(stop_function_name=agent.text("STOP_FUNCTION_NAME"))
        slots = {"domain_policy": "{{policy}}", "resolution_steps": "{{steps}}"}
        return agent.text(frame).format(agent_instruction=words, ticket="{{ticket}}", **slots)

    def step(opening: str) -> str:
        return agent.sentence("[Step", "{{n}}", agent.sentence(opening, "{{call}}"))

    return {
        "agent": system("SYSTEM_PROMPT", "AGENT_INSTRUCTION"),
        "agent_oracle_plan": system("SYSTEM_PROMPT_GT", "AGENT_GT_INSTRUCTION"),
        "oracle_step_user": step("Instruct"),
        "oracle_step_assistant": step("Perform"),
        "agent_solo": system("SYSTEM_PROMPT_SOLO", "AGENT_SOLO_INSTRUCTION"),
        "user": user.text("SYSTEM_PROMPT").format(
            global_user_sim_guidelines_with_persona="{{guidelines}}", instructions="{{scenario}}"
        ),
        "judge_system": judge.text("system_prompt"),
        "judge_user": judge.text("user_prompt", "{{conversation}}", "{{assertions}}"),
        "greeting": _ParsedSource(source / "orchestrator/orchestrator.py").text(
            "DEFAULT_FIRST_AGENT_MESSAGE"
        ),
    }


def _schemas(source: Path) -> JsonObject:
    schemas: JsonObject = {}
    for domain in ("mock", "retail", "airline", "telecom"):
        folder = source / "domains" / domain
        schemas[domain] = {
            side: list(
                _tool_schemas(folder / f"{prefix}tools.py", folder / f"{prefix}data_model.py")
            )
            for side, prefix in (("agent", ""), ("user", "user_"))
        }
    agent = _ParsedSource(source / "agent/llm_agent.py")
    done = agent.named["done"]
    assert isinstance(done, ast.FunctionDef)
    return {**schemas, "solo_stop_tool": _function_schema(done, agent)}


def _tool_schemas(tools: Path, types: Path) -> Iterator[JsonObject]:
    if not tools.exists():
        return
    known = _ParsedSource(*filter(Path.exists, [types]))
    for node in _ParsedSource(tools).nodes:
        match node:
            case ast.FunctionDef(decorator_list=[ast.Call(args=[ast.Attribute(attr=kind)])]):
                traits = {"tool_type": kind.lower(), "mutates_state": kind == "WRITE"}
                yield {**traits, "schema": _function_schema(node, known)}


def _function_schema(node: ast.FunctionDef, types: _ParsedSource) -> JsonObject:
    doc = docstring_parser.parse(ast.get_docstring(node, clean=False) or "")
    notes = {param.arg_name: param.description for param in doc.params}
    arguments = [argument for argument in node.args.args if argument.arg != "self"]
    defaults = [*[None] * (len(arguments) - len(node.args.defaults)), *node.args.defaults]
    writer = _SchemaWriter(types)
    fields = {
        argument.arg: writer.field(
            argument.arg, argument.annotation, default, notes.get(argument.arg)
        )
        for argument, default in zip(arguments, defaults, strict=True)
    }
    parameters = _object_schema("parameters", fields)
    if writer.definitions:
        parameters = {"$defs": dict(sorted(writer.definitions.items())), **parameters}
    about = "\n\n".join(filter(None, [doc.short_description, doc.long_description]))
    function = {"name": node.name, "description": about, "parameters": parameters}
    return {"type": "function", "function": function}


def _object_schema(title: str, fields: JsonObject, **more: Json) -> JsonObject:
    required = [name for name, schema in fields.items() if "default" not in schema]
    schema = {"properties": fields, "title": title, "type": "object", **more}
    return _sort_keys({**schema, "required": required} if required else schema)


def _sort_keys(schema: JsonObject) -> JsonObject:
    return dict(sorted(schema.items()))


class _SchemaWriter:
    """Writes the schemas that Pydantic would, for the few kinds of annotation that upstream has."""

    def __init__(self, types: _ParsedSource) -> None:
        self.types = types.named
        self.definitions: JsonObject = {}

    def field(self, name: str, hint: Json, default: ast.expr | None, note: Json) -> JsonObject:
        schema = self.schema(hint)
        if "$ref" not in schema:
            schema["title"] = name.replace("_", " ").title()
        if default is not None:
            member = self.types[default.attr] if isinstance(default, ast.Attribute) else default
            schema["default"] = self._constant(member)
        return _sort_keys({**schema, "description": note} if note else schema)

    def schema(self, hint: Json) -> JsonObject:
        match hint:
            case ast.Name("dict"):
                return {"additionalProperties": True, "type": "object"}
            case ast.Name(name) if name in _TYPES:
                return {"type": _TYPES[name]}
            case ast.Name(name) if isinstance(definition := self.types[name], ast.ClassDef):
                self.definitions[name] = self._class(definition)
                return {"$ref": f"#/$defs/{name}"}
            case ast.Name(name):
                return self.schema(self.types[name])
            case ast.BinOp(left, _, right) | ast.Subscript(
                ast.Name("Union"), ast.Tuple([left, right])
            ):
                return {"anyOf": [self.schema(left), self.schema(right)]}
            case ast.Subscript(ast.Name("Optional"), inner):
                return {"anyOf": [self.schema(inner), {"type": "null"}]}
            case ast.Subscript(ast.Name("Literal"), ast.Tuple(members)):
                return {"enum": list(map(self._constant, members)), "type": "string"}
        return {"items": self.schema(hint.slice), "type": "array"}

    def _class(self, node: ast.ClassDef) -> JsonObject:
        bases, fields = [ast.unparse(base) for base in node.bases], {}
        more: JsonObject = {"description": doc} if (doc := ast.get_docstring(node)) else {}
        if "Enum" in bases:
            values = [self._constant(n.value) for n in node.body if isinstance(n, ast.Assign)]
            return _sort_keys({"enum": values, "title": node.name, "type": "string", **more})
        for line in node.body:
            match line:
                case ast.AnnAssign(ast.Name(name), hint, ast.Call(_, args, keywords)):
                    notes = (self._constant(k.value) for k in keywords if k.arg == "description")
                    fields[name] = self.field(name, hint, next(iter(args), None), next(notes, None))
        if "BaseModelNoExtra" in bases:
            more["additionalProperties"] = False
        return _object_schema(node.name, fields, **more)

    @staticmethod
    def _constant(node: Json) -> Json:
        assert isinstance(node, ast.Constant)
        return node.value
