"""A report as plain text in sections, and its two layouts: a terminal's, and Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from misstep.reports.text import one_line

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKUP = re.compile(r"[&<>\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=\s|-|$)")
# GitHub makes mentions and links out of bare text; an invisible joiner breaks them up.
_BARE_LINK = re.compile(r"@(?=\w)|:(?=//)|\bwww(?=\.)|#(?=\d)")


class Section(NamedTuple):
    """A title, then a table if it has rows, then sentences. No text in it is markup."""

    title: str
    lines: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


def sections_view(sections: Iterable[Section]) -> RenderableType:
    return Group(*(Padding(Group(*_parts(s)), (1, 0, 0, 0), expand=False) for s in sections))


def _parts(section: Section) -> Iterator[RenderableType]:
    yield Text(one_line(section.title), "bold")
    if section.rows:
        columns = (Column(Text(one_line(name)), overflow="fold") for name in section.columns)
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in section.rows:
            table.add_row(*(Text(one_line(cell)) for cell in row))
        yield table
    yield from (Text(one_line(line)) for line in section.lines)


def as_markdown(sections: Iterable[Section]) -> str:
    return "\n\n".join(block for section in sections for block in _blocks(section)) + "\n"


def _blocks(section: Section) -> Iterator[str]:
    yield f"### {escaped(section.title)}"
    if section.rows:
        head, *body = ([*map(escaped, row)] for row in (section.columns, *section.rows))
        yield "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))
    if section.lines:
        lines = (_LIST_MARKER.sub(r"\1\\\2", escaped(line)) for line in section.lines)
        yield "\n".join(f"- {line}" for line in lines)


def escaped(text: str) -> str:
    """The text as Markdown that shows it as it is."""
    safe = _MARKUP.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), one_line(text))
    return _BARE_LINK.sub(r"\g<0>&#8288;", safe)
