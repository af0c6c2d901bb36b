"""Text from a tool or a model, laid out so that it never starts a line of the terminal."""

from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.text import Text

from misstep.core.terminal import GUTTER


class Quoted:
    """Text with a gutter on each line after the first, whether it broke or was wrapped there."""

    def __init__(self, text: Text, *, from_first_line: bool = False) -> None:
        self.text, self.from_first_line = text, from_first_line

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        least, most = Measurement.get(console, options, self.text)
        return Measurement(least + len(GUTTER), most + len(GUTTER))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(options.max_width - len(GUTTER), 1)
        for number, line in enumerate(self.text.wrap(console, width, overflow="fold")):
            yield Text.assemble((GUTTER if number or self.from_first_line else "", "dim"), line)
