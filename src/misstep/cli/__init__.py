"""The command line. Each command's module loads only when that command runs."""

import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from misstep.cli.process import ending_descendants, run_as_process
from misstep.cli.status import BAD_INPUT, DONE, INCOMPLETE, INTERRUPTED
from misstep.core.errors import InputError, RunStopped

if TYPE_CHECKING:
    from cyclopts import App

ABOUT = "Evaluate a tool-using agent, and find the first step that went wrong."
COMMANDS = {
    "run": "Run an agent on a suite, and say where it went wrong.",
    "check": "Check a model's endpoint with a few requests.",
    "resume": "Run what a run is missing, and what errored.",
    "grade": "Grade traces or an earlier run, without running the agent.",
    "report": "Print a run's summary.",
    "show": "Print one task's episodes, with the misstep marked.",
    "export": "Print a run's episodes, as JSON Lines or another format.",
    "compare": "Compare runs task by task, and gate a release.",
    "view": "Browse runs in a browser.",
    "generate": "Write a verified suite from your tools or your database.",
    "audit": "Find the tasks of a suite that cannot be trusted.",
    "serve": "Offer one task to an MCP client, then grade it.",
    "fetch": "Download a benchmark's data.",
    "init": "Write a small suite to start from.",
    "suites": "List the suites that can be run by name.",
    "tools": "List a suite's tools.",
    "completion": "Print a script that completes commands in your shell.",
}


def _version() -> str:
    from importlib import metadata

    return metadata.version("misstep")


def build_app() -> "App":
    from cyclopts import App, Parameter

    app = App(
        name="misstep",
        help=ABOUT,
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for place, (name, about) in enumerate(COMMANDS.items()):
        app.command(f"misstep.cli.{name}:{name}", name=name, help=about, sort_key=place)
    return app


def _overview() -> str:
    commands = "".join(f"  {name:<12}{about}\n" for name, about in COMMANDS.items())
    more = "`misstep COMMAND --help` lists a command's options; `misstep --version` the version."
    return f"Usage: misstep COMMAND\n\n{ABOUT}\n\n{commands}\n{more}"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. With no arguments, it is the process's own."""
    if arguments is None:
        return run_as_process(_own_command, _complain)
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
        _complain(f"Error: {error}", arguments)
        return INCOMPLETE if isinstance(error, RunStopped) else BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return status or DONE


def _own_command() -> int:
    arguments = sys.argv[1:]
    name = arguments[0] if arguments else None
    # `view` runs none of the user's code, and the browser that it opens must stay.
    with ending_descendants() if name in COMMANDS and name != "view" else nullcontext():
        return main(arguments)


def _complain(message: str, arguments: Sequence[str] = ()) -> None:
    from misstep.core.secrets import known
    from misstep.core.terminal import printable

    for text in (*arguments, " ".join(arguments)):  # the message may quote one that was refused
        known.add_written(text)
    print(printable(message), file=sys.stderr)
