"""A report as plain text in sections, and its two layouts: a terminal's, and Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, Group, JustifyMethod, RenderableType, RenderResult
from rich.measure import Measurement
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from misstep.core.secrets import mask
from misstep.core.terminal import GUTTER
from misstep.reports.formatting import one_line

_NUMBER = re.compile(r"[$+-]?[\d,.]+(%| m?s)?|–|")
_BEFORE_COMMAND = re.compile(r"(?<=:) (?=misstep grade .* MODEL$)")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKUP = re.compile(r"[&<>\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=\s|-|$)")
# GitHub makes mentions and links out of bare text; an invisible joiner breaks them up.
_BARE_LINK = re.compile(r"@(?=\w)|:(?=//)|\bwww(?=\.)|#(?=\d)|\b(?i:gh)(?=-\d)")


class ReportSection(NamedTuple):
    """A title, a table and sentences; with neither, it is left out. No text in it is markup."""

    title: str
    lines: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()

    def holds_numbers(self, column: int) -> bool:
        return all(_NUMBER.fullmatch(row[column]) for row in self.rows) and column > 0


def spaced(part: RenderableType) -> RenderableType:
    """Put a blank line above the part."""
    return Padding(part, (1, 0, 0, 0), expand=False)


def sections_view(sections: Iterable[ReportSection]) -> RenderableType:
    """Lay the sections out for a terminal."""
    return Group(*(spaced(Group(*_terminal_parts(s))) for s in sections if s.rows or s.lines))


def _terminal_parts(section: ReportSection) -> Iterator[RenderableType]:
    yield Text(one_line(section.title), "bold")
    if section.rows:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for place, name in enumerate(section.columns):
            side: JustifyMethod = "right" if section.holds_numbers(place) else "left"
            table.add_column(Text(one_line(name)), justify=side, overflow="fold")
        for row in section.rows:
            table.add_row(*(Text(one_line(cell)) for cell in row))
        yield table
    for line in map(one_line, section.lines):  # a command to paste gets a line of its own
        yield from (Quoted(Text(part)) for part in _BEFORE_COMMAND.split(line))


def as_markdown(sections: Iterable[ReportSection]) -> str:
    """Lay the sections out as Markdown."""
    bodies = ((escape_markdown(section.title), markdown_body(section)) for section in sections)
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in bodies if body) + "\n"


def markdown_body(section: ReportSection) -> str:
    """Return a section's table and sentences as Markdown, without its title."""
    table = ""
    if section.rows:
        head, *body = ([*map(escape_markdown, row)] for row in (section.columns, *section.rows))
        rule = ["--:" if section.holds_numbers(place) else "---" for place in range(len(head))]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
    return "\n\n".join(filter(None, [table, markdown_list(section.lines)]))


def markdown_list(lines: Iterable[str]) -> str:
    """Return the lines as a list that shows each as it is."""
    items = (_LIST_MARKER.sub(r"\1\\\2", escape_markdown(line)) for line in lines)
    return "\n".join(f"- {item}" for item in items)


def escape_markdown(text: str) -> str:
    """Return Markdown that shows the text as it is, less any secret."""
    plain = one_line(mask(text))
    safe = _MARKUP.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), plain)
    return _BARE_LINK.sub(r"\g<0>&#8288;", safe)


class Quoted:
    """Text from a tool or a model, laid out so that it never starts a line of the terminal.

    Each line after the first has a gutter, whether the text broke or was wrapped there.
    """

    def __init__(self, text: Text, *, from_first_line: bool = False) -> None:
        self.text, self.from_first_line = text, from_first_line

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        least, most = Measurement.get(console, options, self.text)
        return Measurement(least + len(GUTTER), most + len(GUTTER))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(options.max_width - len(GUTTER), 1)
        for number, line in enumerate(self.text.wrap(console, width, overflow="fold")):
            yield Text.assemble((GUTTER if number or self.from_first_line else "", "dim"), line)


def plain_table(*columns: str | Column) -> Table:
    """Return a table with no borders."""
    return Table(*columns, box=None, pad_edge=False, header_style="bold")
