"""Tables of metrics by tags, laid out for a terminal, Markdown, CSV and the viewer."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from misstep.analysis.metrics import is_amount
from misstep.core.tables import FAULTS, Figure, ScoreTable
from misstep.reports.formatting import FAULT_MEANINGS, one_line, value_and_interval
from misstep.reports.sections import Quoted, ReportSection, spaced
from misstep.traces.export import csv_row

MAX_WIDTH = 100  # of a table in a terminal, or in a log
_MAX_LABEL_WIDTH = 28  # a longer name folds, if room is short
_GAP = 2
_CEILING = "ceiling"


class Cell(Struct, frozen=True):
    """A figure as text."""

    value: str = "–"
    interval: str = ""
    n: str = ""
    bounds: str = ""

    @property
    def line(self) -> str:
        parts = (self.value, self.interval and f"({self.interval})", self.n, self.bounds)
        return " ".join(filter(None, parts))

    @property
    def stacked(self) -> list[str]:
        return list(filter(None, [f"{self.value} {self.n}".strip(), self.interval, self.bounds]))


class Line(Struct):
    """A row of a block: its tags' values and its run, and then a cell for each column."""

    labels: list[str]
    cells: list[Cell]


class Block(Struct):
    """A table as text. Where a tag runs across a table, each metric has a block of its own."""

    title: str
    labels: list[str]
    columns: list[str]
    lines: list[Line]
    notes: list[str] = []


def blocks_of(tables: Iterable[ScoreTable]) -> list[Block]:
    """Lay the tables out. A metric that no run measured is named in the notes, and has no cells."""
    return [block for table in tables for block in _blocks(table)]


def _blocks(table: ScoreTable) -> list[Block]:
    measured = {figure.metric for figure in table.figures if figure.is_measured}
    labels = {name: label for name, label in table.metrics.items() if name in measured}
    by = f", by {' and '.join(table.by)}" if table.by else ""
    if table.across and labels:
        columns = {value: value for value in table.by[table.across]}
        blocks = [
            _block(table, f"{table.title}: {label}{by}", columns, [name])
            for name, label in labels.items()
        ]
    else:
        blocks = [_block(table, table.title + by, labels, list(labels))]
    blocks[-1].notes = [*_legend(table), *table.notes]
    return blocks


def _block(table: ScoreTable, title: str, columns: dict[str, str], metrics: list[str]) -> Block:
    down = [tag for tag in table.by if tag != table.across]
    groups: dict[tuple[str, ...], dict[str, dict[str, Figure]]] = defaultdict(dict)
    for figure in (figure for figure in table.figures if figure.metric in metrics):
        row = groups[tuple(figure.tags[tag] for tag in down)].setdefault(figure.player, {})
        row[figure.tags[table.across] if table.across else figure.metric] = figure
    large = {f.metric for f in table.figures if f.estimate and f.estimate.high > 1}
    rates = {name for name in metrics if name not in large and not is_amount(name)}
    lines = []
    for values, rows in groups.items():
        lines += [
            Line([*values, player], [_cell(row.get(column), rates) for column in columns])
            for player, row in rows.items()
        ]
        lines += [Line([*values, name], cells) for name, cells in _ceilings(rows, list(columns))]
    return Block(title, [*down, "Run"], list(columns.values()), lines)


def _ceilings(
    rows: dict[str, dict[str, Figure]], columns: list[str]
) -> list[tuple[str, list[Cell]]]:
    """Return a row of ceilings: one for all the runs if theirs agree, and else one for each."""
    found = {
        player: tuple(row[column].ceiling if column in row else None for column in columns)
        for player, row in rows.items()
    }
    are_alike = len(set(found.values())) == 1
    named = {_CEILING if are_alike else f"{_CEILING}, {player}": c for player, c in found.items()}
    return [
        (name, [Cell("" if share is None else f"{share:.1%}") for share in shares])
        for name, shares in named.items()
        if any(share is not None for share in shares)
    ]


def _cell(figure: Figure | None, rates: Collection[str]) -> Cell:
    """Return a figure as text. A metric has one unit throughout its table."""
    if figure is None:
        return Cell()
    bounds = "[{:.1%}–{:.1%}]".format(*figure.bounds).replace("%–", "–") if figure.bounds else ""
    if (estimate := figure.estimate) is None:
        return Cell("unclear", bounds=bounds) if bounds else Cell()
    value, interval = value_and_interval(figure.metric, estimate, figure.metric in rates)
    interval = interval.replace("%", "")
    if estimate.low >= 0:
        interval = interval.replace(" to ", "–")
    return Cell(value, interval, f"n={estimate.n:,}", bounds)


def _legend(table: ScoreTable) -> Iterator[str]:
    if any(figure.is_measured for figure in table.figures):
        yield "Each figure has its 95% interval and n; – is not measured."
    if faults := [f for f in table.by.get(FAULTS, ()) if f in FAULT_MEANINGS]:
        yield "; ".join(f"{fault}: {FAULT_MEANINGS[fault]}" for fault in faults) + "."
    if any(figure.bounds for figure in table.figures):
        yield "In square brackets: the figure had all that is unclear gone badly, and well."


def table_sections(tables: Iterable[ScoreTable]) -> list[ReportSection]:
    """Return the tables as sections, for Markdown."""
    return [
        ReportSection(
            block.title,
            block.notes,
            [*block.labels, *block.columns],
            [[*line.labels, *(cell.line for cell in line.cells)] for line in block.lines],
        )
        for block in blocks_of(tables)
    ]


def tables_view(tables: Iterable[ScoreTable]) -> RenderableType:
    """Lay the tables out for a terminal."""
    return Group(*(spaced(_BlockView(block)) for block in blocks_of(tables)))


class _BlockView:
    """A block that fits the terminal. If it must, it stacks each cell, then parts the columns."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        block, width = self.block, min(options.max_width, MAX_WIDTH)
        notes = (Quoted(Text(one_line(note), "dim")) for note in block.notes)
        tables = self._tables(width) if block.lines else ()
        whole = Group(Text(one_line(block.title), "bold"), *tables, *notes)
        yield from console.render(whole, options.update_width(width))

    def _tables(self, width: int) -> Iterator[Table]:
        block = self.block
        labels = _widths([block.labels, *(line.labels for line in block.lines)])
        flat = _widths([block.columns, *([c.line for c in line.cells] for line in block.lines)])
        if sum(labels) + sum(flat) <= width + _GAP:
            yield self._table(range(len(flat)), labels, is_stacked=False)
            return
        widest = ([max(c.stacked, key=len, default="") for c in line.cells] for line in block.lines)
        stacked = _widths([block.columns, *widest])
        if sum(labels) + sum(stacked) > width + _GAP:
            labels = [min(each, _MAX_LABEL_WIDTH) for each in labels]
        for band in _bands(stacked, width + _GAP - sum(labels)):
            yield self._table(band, labels, is_stacked=True)

    def _table(self, places: Sequence[int], labels: list[int], *, is_stacked: bool) -> Table:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for name, room in zip(self.block.labels, labels, strict=True):
            table.add_column(Text(one_line(name)), overflow="fold", max_width=room - _GAP)
        for place in places:
            table.add_column(Text(one_line(self.block.columns[place])), overflow="fold")
        for _, lines in groupby(self.block.lines, key=lambda line: line.labels[:-1]):
            for number, line in enumerate(lines):
                *values, run = (Text(one_line(label)) for label in line.labels)
                cells = (_cell_text(line.cells[place], is_stacked) for place in places)
                table.add_row(*("" if number else value for value in values), run, *cells)
        return table


def _widths(rows: list[list[str]]) -> list[int]:
    """Return the room that each column needs, with the gap after it."""
    return [
        max(cell_len(one_line(text)) for text in column) + _GAP
        for column in zip(*rows, strict=True)
    ]


def _bands(widths: list[int], room: int) -> list[list[int]]:
    """Return the columns' places, in consecutive bands that each fit the room."""
    bands: list[list[int]] = []
    for place, width in enumerate(widths):
        if not bands or sum(widths[each] for each in bands[-1]) + width > room:
            bands.append([])
        bands[-1].append(place)
    return bands


def _cell_text(cell: Cell, is_stacked: bool) -> Text:
    text = "\n".join(cell.stacked) if is_stacked else cell.line
    return Text.assemble(cell.value, (text.removeprefix(cell.value), "dim"))


def tables_csv(tables: Sequence[ScoreTable]) -> bytes:
    """Return a row for each figure. What was not measured has empty cells."""
    tags = list(dict.fromkeys(tag for table in tables for tag in table.by))
    numbers = ("value", "low", "high", "n", "tasks")
    head = ["table", "run", "player", *(f"tag.{tag}" for tag in tags), "metric", *numbers]
    rows = [
        [
            *(table.name, figure.run, figure.player, *map(figure.tags.get, tags), figure.metric),
            *(getattr(figure.estimate, name, None) for name in numbers),
            *(figure.bounds or (None, None)),
            figure.ceiling,
        ]
        for table in tables
        for figure in table.figures
    ]
    return csv_row([*head, "at_worst", "at_best", "ceiling"]) + b"".join(map(csv_row, rows))
