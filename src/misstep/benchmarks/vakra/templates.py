"""Templates: how an endpoint arranges its arguments for its query, and its rows for its reply.

Upstream writes each as a Python expression. Only the forms listed here are understood, and all of
them merely rearrange values. Nothing is imported, compiled or evaluated.
"""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from misstep.core.values import shorten

Values = Mapping[str, Any]
Template = Callable[[Values], Any]

# What filling a template raises when the values do not fit it, as it would in upstream's code.
MISFITS = (AttributeError, LookupError, TypeError, ValueError)

_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"int": int, "dict": dict, "enumerate": enumerate}


class NotDerivable(Exception):
    """A piece of upstream's source has a form that is not understood."""

    def __init__(self, node: ast.AST) -> None:
        line = getattr(node, "lineno", 1)
        super().__init__(f"line {line}: cannot derive `{shorten(ast.unparse(node), 60)}`")


def read_template(node: ast.expr | None, names: Collection[str]) -> Template:
    """Return the template that an expression over these names spells, or raise `NotDerivable`."""

    def part(inner: ast.expr | None) -> Template:
        return read_template(inner, names)

    match node:
        case None:
            return lambda _: None
        case ast.Constant(str() | int() | float() | None as constant):
            return lambda _: constant
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return lambda _: -number
        case ast.Name(name) if name in names:
            return lambda values: values[name]
        case ast.List(items) | ast.Tuple(items):
            return _sequence(items, names)
        case ast.Dict(keys, items) if all(keys):
            fields = [(part(key), part(item)) for key, item in zip(keys, items, strict=True)]
            return lambda values: {key(values): item(values) for key, item in fields}
        case ast.Subscript(whole, place):
            return _combined(lambda held, at: held[at], part(whole), part(place))
        case ast.Slice(lower, upper, step):
            return _combined(slice, part(lower), part(upper), part(step))
        case ast.BinOp(left, ast.Add(), right):
            return _combined(lambda one, other: one + other, part(left), part(right))
        case ast.JoinedStr(pieces):
            return _combined(lambda *texts: "".join(texts), *map(part, pieces))
        case ast.FormattedValue(inner, -1, None):
            return _combined(str, part(inner))
        case ast.Compare(inner, [ast.IsNot()], [ast.Constant(None)]):
            return _combined(lambda value: value is not None, part(inner))
        case ast.IfExp(test, body, otherwise):
            condition, yes, no = part(test), part(body), part(otherwise)
            return lambda values: yes(values) if condition(values) else no(values)
        case ast.Call(ast.Attribute(text, "split"), [separator], []):
            return _combined(str.split, part(text), part(separator))
        case ast.Call(ast.Name(name), [inner], []) if name in _CONVERSIONS and name not in names:
            return _combined(_CONVERSIONS[name], part(inner))
        case ast.ListComp(item, [ast.comprehension(is_async=0) as loop]):
            return _for_each(item, loop, names)
    raise NotDerivable(node)


def _combined(combine: Callable[..., Any], *parts: Template) -> Template:
    return lambda values: combine(*[part(values) for part in parts])


def _sequence(items: Sequence[ast.expr], names: Collection[str]) -> Template:
    runs = [
        read_template(item.value, names)
        if isinstance(item, ast.Starred)
        else _combined(lambda value: [value], read_template(item, names))
        for item in items
    ]
    return lambda values: [value for run in runs for value in run(values)]


def _for_each(item: ast.expr, loop: ast.comprehension, names: Collection[str]) -> Template:
    match loop.target:
        case ast.Name(name):
            own, unpacks = [name], False
        case ast.Tuple([ast.Name(first), ast.Name(second)]):
            own, unpacks = [first, second], True
        case _:
            raise NotDerivable(loop.target)
    source = read_template(loop.iter, names)
    make, *tests = (read_template(each, [*names, *own]) for each in (item, *loop.ifs))

    def fill(values: Values) -> list[Any]:
        made, inner = [], dict(values)
        for each in source(values):
            inner.update(zip(own, each if unpacks else [each], strict=True))
            if all(test(inner) for test in tests):
                made.append(make(inner))
        return made

    return fill
