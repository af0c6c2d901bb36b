"""`misstep serve`."""

import dataclasses
import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.agents.stage import Agent
from misstep.cli.options import Closing, SuiteOptions, parse_options
from misstep.cli.progress import run_job
from misstep.cli.summary import finish
from misstep.core.errors import InputError
from misstep.core.faults import parse_conditions
from misstep.core.settings import Settings
from misstep.running.jobs import start_run

# The client brings its own agent and model, so only the episode's settings apply.
_SETTINGS = "^(settings|seed|pool|top_k|max_steps|time_limit|data|(user|judge)_.*)$"


def serve(
    suite: str = "shop",
    /,
    *,
    task: str,
    faults: str | None = None,
    http: bool = False,
    port: int | None = None,
    settings: Annotated[Settings | None, Parameter(name="*", parse=_SETTINGS)] = None,
    option: SuiteOptions = None,
    out: Path | None = None,
    closing: Closing | None = None,
) -> int:
    """Offer one task to an MCP client, then grade it.

    The task ends when the client calls submit_answer or hangs up, or at Ctrl-C.

    Args:
        suite: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
        task: The task's id.
        faults: One fault to inject, such as P1 or lost-reply.
        http: Serve streamable HTTP on loopback, not stdio. The address goes to stderr.
        port: The port, which implies --http. Default: a free one.
        out: The run file to create. Default: a fresh name under runs/.
    """
    from misstep.agents.outside.served import over_http, over_stdio
    from misstep.worlds.unfamiliar.recipe import recipe_of

    http = http or port is not None
    agent = "mcp:http" if http else "mcp:stdio"
    chosen = dataclasses.replace(
        settings or Settings(),
        agent=agent,
        task=(task,),
        faults=faults,
        options=parse_options(option),
    )
    if len(parse_conditions(faults)) > 1:
        raise InputError("serve plays one episode: give --faults one kind")
    if (recipe := recipe_of(chosen)) and not recipe.alone:
        raise InputError("serve plays one episode: add `alone`, as in -o unfamiliar=all,alone")

    def start(*_: object) -> AbstractAsyncContextManager[Agent]:
        return over_http(port or 0, _announce) if http else over_stdio()

    path = run_job(
        lambda progress: start_run(suite, chosen, out, progress, start), takes_stdout=not http
    )
    return finish(path, closing or Closing())


def _announce(url: str) -> None:
    print(f"Serving the task at {url}", file=sys.stderr, flush=True)
