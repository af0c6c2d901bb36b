"""Printing results."""

import sys
from collections.abc import Iterable

import msgspec
from rich.console import Console, RenderableType

from misstep.cli.options import Closing
from misstep.core.secrets import mask
from misstep.core.terminal import without_commands
from misstep.core.values import encode, well_formed
from misstep.reports.sections import Section, as_markdown, sections_view

_PIPED_WIDTH = 400  # so that a log keeps each reason on one line


def display(view: RenderableType) -> None:
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    console = Console(width=width, highlight=False, markup=False, emoji=False)
    with console.capture() as capture:
        console.print(view)
    lines = (line.rstrip(" ") for line in capture.get().split("\n")[:-1])
    print(without_commands("\n".join(lines)))


def write_bytes(data: bytes) -> None:
    """Write UTF-8 to stdout, whatever the console's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data)


def print_json(document: object) -> None:
    write_bytes(msgspec.json.format(mask(encode(document).decode()).encode()) + b"\n")


def print_sections(sections: Iterable[Section], how: Closing) -> None:
    if how.markdown:
        write_bytes(well_formed(as_markdown(sections)).encode())
    else:
        display(sections_view(sections))
