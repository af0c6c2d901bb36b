"""The command line. A command's module loads only when that command runs."""

import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

from misstep.cli.help import print_grouped
from misstep.cli.process import (
    BAD_INPUT,
    DONE,
    INCOMPLETE,
    INTERRUPTED,
    ending_descendants,
    run_as_process,
)
from misstep.core.errors import InputError, RunStopped

if TYPE_CHECKING:
    from cyclopts import App


class Command(NamedTuple):
    """A command: the module of `cli` that has the function of its name, and its line of help."""

    module: str
    about: str


ABOUT = "Evaluate a tool-using agent, and find the first step that went wrong."
COMMANDS = {
    "run": Command("run", "Run an agent on a suite, and say where it went wrong."),
    "check": Command("setup", "Check a model's endpoint with a few requests."),
    "resume": Command("run", "Run what a run is missing, and what errored."),
    "grade": Command("traces", "Grade traces or an earlier run, without running the agent."),
    "collect": Command("collect", "Receive an application's OpenTelemetry traces into a file."),
    "report": Command("report", "Print a run's summary."),
    "show": Command("report", "Print one task's episodes, with the misstep marked."),
    "bisect": Command("bisect", "Find a failure's bad step, by letting the agent redo steps."),
    "export": Command("traces", "Print a run's episodes, as JSON Lines or another format."),
    "verify": Command("verify", "Run the failed tasks again, and say whether each is fixed."),
    "compare": Command("compare", "Compare runs task by task, and gate a release."),
    "view": Command("report", "Browse runs in a browser."),
    "generate": Command("authoring", "Write a verified suite from your tools or your database."),
    "audit": Command("authoring", "Find the tasks of a suite that cannot be trusted."),
    "serve": Command("run", "Offer one task to an MCP client, then grade it."),
    "fetch": Command("setup", "Download a benchmark's data."),
    "init": Command("setup", "Write a small suite to start from."),
    "suites": Command("setup", "List the suites that can be run by name, or one's -o options."),
    "tools": Command("setup", "List a suite's tools."),
    "completion": Command("setup", "Print a script that completes commands in your shell."),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. With no arguments, it runs the process's own."""
    if arguments is None:
        return run_as_process(_run_argv, _print_error)
    arguments = list(arguments)
    if arguments in ([], ["--help"], ["-h"]):  # the parser takes longer to import than this to run
        print(_overview())
        return DONE
    from cyclopts import CycloptsError

    from misstep.core import secrets

    secrets.forget()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console may lack a model's alphabet
    try:
        status = build_app()(arguments, print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except (InputError, CycloptsError, RunStopped) as error:
        _print_error(f"Error: {error}", arguments)
        return INCOMPLETE if isinstance(error, RunStopped) else BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return status or DONE


def build_app() -> "App":
    """Build the argument parser, with every command registered but none imported."""
    from cyclopts import App, Parameter

    app = App(
        name="misstep",
        help=ABOUT,
        help_format="plaintext",
        help_formatter=print_grouped,
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for place, (name, (module, about)) in enumerate(COMMANDS.items()):
        app.command(f"misstep.cli.{module}:{name}", name=name, help=about, sort_key=place)
    return app


def _overview() -> str:
    """Return what `misstep --help` prints."""
    commands = "".join(f"  {name:<12}{about}\n" for name, (_, about) in COMMANDS.items())
    more = "`misstep COMMAND --help` lists a command's options; `misstep --version` the version."
    return f"Usage: misstep COMMAND\n\n{ABOUT}\n\n{commands}\n{more}"


def _version() -> str:
    from importlib import metadata

    return metadata.version("misstep")


def _run_argv() -> int:
    """Run the process's own command line, and leave no child process behind."""
    arguments = sys.argv[1:]
    name = arguments[0] if arguments else None
    # `view` runs none of the user's code, and the browser that it opens must stay.
    with ending_descendants() if name in COMMANDS and name != "view" else nullcontext():
        return main(arguments)


def _print_error(message: str, arguments: Sequence[str] = ()) -> None:
    """Print an error on stderr, with any secret among the arguments masked."""
    from misstep.core.secrets import known
    from misstep.core.terminal import printable

    for text in (*arguments, " ".join(arguments)):  # the message may quote one that was refused
        known.add_written(text)
    print(printable(message), file=sys.stderr)
