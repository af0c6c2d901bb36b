"""Deriving the endpoints of capabilities 2 to 4 from upstream's source, by parsing it.

An endpoint runs one literal SQL statement, and arranges the rows. One that does anything else is
reported, and never guessed at.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from misstep.benchmarks.data import DataFolder
from misstep.benchmarks.vakra.templates import NotDerivable, Template, read_template
from misstep.core.values import Json
from misstep.core.world import ToolSpec

APP_FILE = "environment/m3/rest/app.py"
ROUTES_FOLDER = "environment/m3/rest/server/"

_Function = ast.AsyncFunctionDef | ast.FunctionDef

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


class QueryParameter(NamedTuple):
    """One parameter of an endpoint. `kind` is its type in JSON Schema."""

    name: str
    kind: str
    description: str
    default: Json  # `...` if it is required


class EndpointQuery(NamedTuple):
    """What an endpoint does: bind values to a statement, and make a reply of its rows."""

    before: Sequence[tuple[str, Template]]  # values that are named before the query
    sql: str
    bindings: Template
    rows_name: str
    reads_one_row: bool
    empty_reply: Template
    after: Sequence[tuple[str, Template]]
    reply: Template


class Endpoint(NamedTuple):
    """One of upstream's endpoints."""

    domain: str  # whose database it reads
    path: str
    parameters: Sequence[QueryParameter]
    spec: ToolSpec
    query: EndpointQuery | None  # None if it could not be derived


class DerivedEndpoints(NamedTuple):
    """The endpoints of one file. One whose very parameters are unknown is only in `problems`."""

    endpoints: list[Endpoint]
    problems: dict[str, str]  # for each that could not be derived, why not


def served_domains(source: DataFolder) -> list[str]:
    """Return the domains that upstream's application mounts, in order. It leaves some files out."""
    domains = []
    for statement in _parse(source, APP_FILE).body:
        match statement:
            case ast.Expr(
                ast.Call(ast.Attribute(_, "include_router"), [ast.Attribute(ast.Name(name))], [])
            ):
                domains.append(name)
    if not domains:
        raise source.unusable(APP_FILE, "mounts no endpoints")
    return domains


def derive_endpoints(source: DataFolder, domain: str) -> DerivedEndpoints:
    """Return the endpoints in a domain's own file."""
    file, derived = f"{ROUTES_FOLDER}{domain}.py", DerivedEndpoints([], {})
    statements = _parse(source, file).body
    functions = [s for s in statements if isinstance(s, _Function)]
    set_up = [s for s in statements if not isinstance(s, _Function)]
    unexpected = next(_unexpected_statements(set_up, domain), None)
    for function in functions:
        endpoint = None
        try:
            endpoint = _read_signature(function, domain)
            if unexpected:  # it may change what any of the endpoints does
                raise NotDerivable(unexpected)
            endpoint = endpoint._replace(query=_read_query(function, endpoint.parameters))
        except NotDerivable as error:
            derived.problems[endpoint.spec.name if endpoint else function.name] = f"{file}, {error}"
        if endpoint:
            derived.endpoints.append(endpoint)
    return derived


def _parse(source: DataFolder, file: str) -> ast.Module:
    try:
        return ast.parse(source.read_bytes(file))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise source.unusable(file, f"is not Python: {error}") from None


def _unexpected_statements(statements: Sequence[ast.stmt], domain: str) -> Iterator[ast.stmt]:
    """Yield what a file does besides make its router and open its domain's database plainly."""
    usual = (
        "app = APIRouter()",
        f"conn = sqlite3.connect('db/{domain}/{domain}.sqlite')",
        "cursor = conn.cursor()",
    )
    for statement in statements:
        match statement:
            case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign([ast.Name("api_calls")], ast.List()):  # examples, which nothing reads
                pass
            case ast.Try(body, _, otherwise, finally_):
                yield from _unexpected_statements([*body, *otherwise, *finally_], domain)
            case _ if ast.unparse(statement) not in usual:
                yield statement


def _read_signature(function: _Function, domain: str) -> Endpoint:
    if function.returns:  # FastAPI would convert the reply to it
        raise NotDerivable(function.returns)
    match function.decorator_list:
        case [
            ast.Call(ast.Attribute(ast.Name("app"), "get"), [ast.Constant(str(path))], keywords)
        ] if re.fullmatch(rf"/v1/{re.escape(domain)}/[\w/-]+", path, re.ASCII):
            texts = _literal_texts(keywords, ("operation_id", "summary"))
        case _:
            raise NotDerivable(next(iter(function.decorator_list), function))
    given = function.args
    is_plain = not (given.posonlyargs or given.kwonlyargs or given.vararg or given.kwarg)
    if len(texts) < 2 or not is_plain or len(given.args) != len(given.defaults):
        raise NotDerivable(function)
    parameters = list(map(_read_parameter, given.args, given.defaults))
    schema = {
        "type": "object",
        "properties": {p.name: {"type": p.kind, "description": p.description} for p in parameters},
        "required": [p.name for p in parameters if p.default is ...],
    }
    spec = ToolSpec(texts["operation_id"], texts["summary"], schema)
    return Endpoint(domain, path, parameters, spec, None)


def _read_parameter(argument: ast.arg, declared: ast.expr) -> QueryParameter:
    match argument.annotation, declared:
        case ast.Name(kind), ast.Call(ast.Name("Query"), [ast.Constant(default)], keywords) if (
            kind in _TYPES
        ):
            about = _literal_texts(keywords, ("description",)).get("description", "")
            return QueryParameter(argument.arg, _TYPES[kind], about, default)
    raise NotDerivable(argument)


def _literal_texts(keywords: Sequence[ast.keyword], known: Sequence[str]) -> dict[str, str]:
    texts = {}
    for keyword in keywords:
        match keyword:
            case ast.keyword(str(name), ast.Constant(str(text))) if name in known:
                texts[name] = text
            case _:
                raise NotDerivable(keyword)
    return texts


def _read_query(function: _Function, parameters: Sequence[QueryParameter]) -> EndpointQuery:
    """Read a body that executes, fetches, returns early if there is no row, and returns."""
    names = [parameter.name for parameter in parameters]
    body = function.body if ast.get_docstring(function) is None else function.body[1:]
    before, rest = _read_assignments(body, names)
    match rest:
        case [
            ast.Expr(
                ast.Call(
                    ast.Attribute(ast.Name("cursor"), "execute"),
                    [ast.Constant(str(sql)), *bound],
                    [],
                )
            ),
            ast.Assign(
                [ast.Name(rows)],
                ast.Call(ast.Attribute(ast.Name("cursor"), "fetchone" | "fetchall" as how), [], []),
            ),
            ast.If(ast.UnaryOp(ast.Not(), ast.Name(tested)), [ast.Return(empty)], []),
            *middle,
            ast.Return(reply),
        ] if tested == rows and len(bound) < 2 and "cursor" not in names:
            bindings = read_template(bound[0] if bound else ast.List([]), names)
        case _:
            raise NotDerivable(rest[0] if rest else function)
    names.append(rows)
    empty_reply = read_template(empty, names)
    after, unexpected = _read_assignments(middle, names)
    if unexpected:
        raise NotDerivable(unexpected[0])
    full_reply = read_template(reply, names)
    one_row = how == "fetchone"
    return EndpointQuery(before, sql, bindings, rows, one_row, empty_reply, after, full_reply)


def _read_assignments(
    statements: Sequence[ast.stmt], names: list[str]
) -> tuple[list[tuple[str, Template]], Sequence[ast.stmt]]:
    """Return the leading assignments and the statements after them. `names` gains their names."""
    assignments: list[tuple[str, Template]] = []
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                assignments.append((name, read_template(value, names)))
                names.append(name)
            case _:
                break
    return assignments, statements[len(assignments) :]
