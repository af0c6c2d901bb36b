"""The command line. Each command's module loads only when that command runs."""

import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from misstep.cli.status import BAD_INPUT, DONE, INCOMPLETE, INTERRUPTED
from misstep.core.errors import InputError, RunStopped

COMMANDS = {
    "run": "Run an agent on a suite, and say where it went wrong.",
    "resume": "Run what a run is missing, and what errored.",
    "grade": "Grade traces or an earlier run, without running the agent.",
    "report": "Print a run's summary.",
    "show": "Print one task's episodes, with the misstep marked.",
    "export": "Print a run's episodes, as JSON Lines or another format.",
    "generate": "Write a verified suite from a database.",
    "serve": "Offer one task to an MCP client, then grade it.",
    "fetch": "Download a benchmark's data.",
    "init": "Write a small suite to start from.",
    "suites": "List the suites that can be run by name.",
    "tools": "List a suite's tools.",
}


def _version() -> str:
    from importlib import metadata

    return metadata.version("misstep")


def build_app() -> App:
    app = App(
        name="misstep",
        help="Evaluate a tool-using agent, and find the first step that went wrong.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for place, (name, about) in enumerate(COMMANDS.items()):
        app.command(f"misstep.cli.{name}:{name}", name=name, help=about, sort_key=place)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console may lack a model's alphabet
    try:
        status = build_app()(arguments, print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except (InputError, CycloptsError, RunStopped) as error:
        _complain(f"Error: {error}")
        return INCOMPLETE if isinstance(error, RunStopped) else BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    return status or DONE


def _complain(message: str) -> None:
    from misstep.core.values import inert

    print(inert(message), file=sys.stderr)
