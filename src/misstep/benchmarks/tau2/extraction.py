"""Deriving upstream's prompts and tool schemas from its source, which is parsed and never run."""

import ast
import json
from collections.abc import Iterator
from pathlib import Path

import docstring_parser

from misstep.core.values import Json, JsonObject
from misstep.files.atomic import draft_of

PROMPTS, SCHEMAS = "prompts.json", "tool_schemas.json"

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


def derive_wording(folder: Path) -> None:
    source = folder / "src" / "tau2"
    documents = {PROMPTS: _prompts(source), SCHEMAS: _schemas(source)}
    for name, document in documents.items():
        with draft_of(folder / name) as draft:
            draft.write_bytes(json.dumps(document, indent=1).encode())


class _Module:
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
        return _text(self.named[name], slots)

    def sentence(self, opening: str, *slots: str) -> str:
        """The first f-string that opens with these words and has this many slots."""
        strings = (node for node in self.nodes if isinstance(node, ast.JoinedStr))
        texts = (_text(s, slots) for s in strings if len(s.values) >= 2 * len(slots))
        return next(text for text in texts if text.startswith(opening))


def _text(node: ast.AST, slots: tuple[str, ...]) -> str:
    """A string literal, with `slots` in place of an f-string's expressions."""
    match node:
        case ast.Call(ast.Attribute(value, "strip")):
            return _text(value, slots).strip()
        case ast.Call(keywords=keywords):
            return next(_text(k.value, slots) for k in keywords if k.arg == "content")
        case ast.JoinedStr(parts):
            left = iter(slots)
            return "".join(
                str(part.value) if isinstance(part, ast.Constant) else next(left, "")
                for part in parts
            )
    assert isinstance(node, ast.Constant)
    return str(node.value)


def _prompts(source: Path) -> dict[str, str]:
    agent = _Module(source / "agent/llm_agent.py")
    user = _Module(source / "user/user_simulator.py")
    judge = _Module(source / "evaluator/evaluator_nl_assertions.py")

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
        "greeting": _Module(source / "orchestrator/orchestrator.py").text(
            "DEFAULT_FIRST_AGENT_MESSAGE"
        ),
    }


def _schemas(source: Path) -> JsonObject:
    schemas: JsonObject = {}
    for domain in ("mock", "retail", "airline", "telecom"):
        folder = source / "domains" / domain
        schemas[domain] = {
            side: list(_tools(folder / f"{prefix}tools.py", folder / f"{prefix}data_model.py"))
            for side, prefix in (("agent", ""), ("user", "user_"))
        }
    agent = _Module(source / "agent/llm_agent.py")
    done = agent.named["done"]
    assert isinstance(done, ast.FunctionDef)
    return {**schemas, "solo_stop_tool": _function(done, agent)}


def _tools(tools: Path, types: Path) -> Iterator[JsonObject]:
    if not tools.exists():
        return
    known = _Module(*filter(Path.exists, [types]))
    for node in _Module(tools).nodes:
        match node:
            case ast.FunctionDef(decorator_list=[ast.Call(args=[ast.Attribute(attr=kind)])]):
                traits = {"tool_type": kind.lower(), "mutates_state": kind == "WRITE"}
                yield {**traits, "schema": _function(node, known)}


def _function(node: ast.FunctionDef, types: _Module) -> JsonObject:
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
    parameters = _object("parameters", fields)
    if writer.definitions:
        parameters = {"$defs": dict(sorted(writer.definitions.items())), **parameters}
    about = "\n\n".join(filter(None, [doc.short_description, doc.long_description]))
    function = {"name": node.name, "description": about, "parameters": parameters}
    return {"type": "function", "function": function}


def _object(title: str, fields: JsonObject, **more: Json) -> JsonObject:
    required = [name for name, schema in fields.items() if "default" not in schema]
    schema = {"properties": fields, "title": title, "type": "object", **more}
    return _sorted({**schema, "required": required} if required else schema)


def _sorted(schema: JsonObject) -> JsonObject:
    return dict(sorted(schema.items()))


class _SchemaWriter:
    """Writes the schemas that Pydantic would, for the few kinds of annotation that upstream has."""

    def __init__(self, types: _Module) -> None:
        self.types = types.named
        self.definitions: JsonObject = {}

    def field(self, name: str, hint: Json, default: ast.expr | None, note: Json) -> JsonObject:
        schema = self.schema(hint)
        if "$ref" not in schema:
            schema["title"] = name.replace("_", " ").title()
        if default is not None:
            member = self.types[default.attr] if isinstance(default, ast.Attribute) else default
            schema["default"] = self._constant(member)
        return _sorted({**schema, "description": note} if note else schema)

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
            return _sorted({"enum": values, "title": node.name, "type": "string", **more})
        for line in node.body:
            match line:
                case ast.AnnAssign(ast.Name(name), hint, ast.Call(_, args, keywords)):
                    notes = (self._constant(k.value) for k in keywords if k.arg == "description")
                    fields[name] = self.field(name, hint, next(iter(args), None), next(notes, None))
        if "BaseModelNoExtra" in bases:
            more["additionalProperties"] = False
        return _object(node.name, fields, **more)

    @staticmethod
    def _constant(node: Json) -> Json:
        assert isinstance(node, ast.Constant)
        return node.value
