"""A report as plain text in sections, and its two layouts: a terminal's, and Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import Group, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from misstep.reports.quoting import Quoted
from misstep.reports.text import one_line

_NUMBER = re.compile(r"[$+-]?[\d,.]+(%| m?s)?|–|")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKUP = re.compile(r"[&<>\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=\s|-|$)")
# GitHub makes mentions and links out of bare text; an invisible joiner breaks them up.
_BARE_LINK = re.compile(r"@(?=\w)|:(?=//)|\bwww(?=\.)|#(?=\d)")


class Section(NamedTuple):
    """A title, a table and sentences; with neither, it is left out. No text in it is markup."""

    title: str
    lines: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()

    def holds_numbers(self, column: int) -> bool:
        return all(_NUMBER.fullmatch(row[column]) for row in self.rows) and column > 0


def spaced(part: RenderableType) -> RenderableType:
    """With a blank line above it."""
    return Padding(part, (1, 0, 0, 0), expand=False)


def sections_view(sections: Iterable[Section]) -> RenderableType:
    return Group(*(spaced(Group(*_parts(s))) for s in sections if s.rows or s.lines))


def _parts(section: Section) -> Iterator[RenderableType]:
    yield Text(one_line(section.title), "bold")
    if section.rows:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for place, name in enumerate(section.columns):
            side: JustifyMethod = "right" if section.holds_numbers(place) else "left"
            table.add_column(Text(one_line(name)), justify=side, overflow="fold")
        for row in section.rows:
            table.add_row(*(Text(one_line(cell)) for cell in row))
        yield table
    yield from (Quoted(Text(one_line(line))) for line in section.lines)


def as_markdown(sections: Iterable[Section]) -> str:
    blocks = (block for s in sections if s.rows or s.lines for block in _blocks(s))
    return "\n\n".join(blocks) + "\n"


def _blocks(section: Section) -> Iterator[str]:
    yield f"### {escaped(section.title)}"
    if section.rows:
        head, *body = ([*map(escaped, row)] for row in (section.columns, *section.rows))
        rule = ["--:" if section.holds_numbers(place) else "---" for place in range(len(head))]
        yield "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
    if section.lines:
        lines = (_LIST_MARKER.sub(r"\1\\\2", escaped(line)) for line in section.lines)
        yield "\n".join(f"- {line}" for line in lines)


def escaped(text: str) -> str:
    """The text as Markdown that shows it as it is."""
    safe = _MARKUP.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), one_line(text))
    return _BARE_LINK.sub(r"\g<0>&#8288;", safe)
