"""`--agent command:LINE`: the user's program, started once for each episode."""

import asyncio
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import IO, NamedTuple

from misstep.agents.base import Agent, EpisodeHandle, TurnCounter
from misstep.agents.bridge.connection import AgentFailed, BridgeConnection, LoopbackServer
from misstep.agents.bridge.server import host_episode, user_message_tools
from misstep.core.chat import Models
from misstep.core.errors import EpisodeError, InputError, ModelUnreachable, RunStopped
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import JsonObject, encode, shorten
from misstep.models.providers import ANTHROPIC_KEYS, GEMINI_KEYS, OPENAI_KEYS
from misstep.worlds.processes import ProcessTree

OUTAGE_STATUS = 75  # EX_TEMPFAIL: the program says that the failure was not its doing
MAX_ANSWER_BYTES = 2**20
MAX_LOG_BYTES = 256 * 2**20
MAX_VARIABLE_BYTES = 100_000  # Linux refuses to start a program with one over 128 kB


class _VendorVariables(NamedTuple):
    """The variables by which a vendor's clients find their server and their key."""

    urls: tuple[str, ...]
    path: str
    keys: tuple[str, ...]


_VENDORS = (
    _VendorVariables(("OPENAI_BASE_URL", "OPENAI_API_BASE"), "/v1", OPENAI_KEYS),
    _VendorVariables(("ANTHROPIC_BASE_URL",), "", ANTHROPIC_KEYS),
    _VendorVariables(("GOOGLE_GEMINI_BASE_URL",), "", GEMINI_KEYS),
)


@asynccontextmanager
async def start_command(line: str, _settings: Settings, models: Models) -> AsyncIterator[Agent]:
    """Yield an agent that runs the command line, and takes its stdout as the answer."""
    words = _split_command(line)

    async def agent(handle: EpisodeHandle, _task: Task) -> str:
        connection = BridgeConnection(TurnCounter(handle))
        async with host_episode(
            connection, models, loopback, user_message_tools(connection)
        ) as episode:
            return await connection.supervise(_run_program(words, episode.describe()))

    async with LoopbackServer() as loopback:
        yield agent


def _split_command(line: str) -> list[str]:
    try:
        words = shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)
    except ValueError as error:
        raise InputError(f"cannot split the command {line!r} into words: {error}") from None
    if not words:
        raise InputError("name the program, as in --agent 'command:node agent.js'")
    program = shutil.which(os.path.expanduser(words[0]))  # noqa: PTH111 (Path would drop a ./)
    if program is None:
        raise InputError(
            f"{words[0]!r} is not a program that can be run. No shell reads the line: "
            "give a program on the PATH, or the path of an executable file"
        )
    return [program, *words[1:]]


def _environment(description: JsonObject) -> dict[str, str]:
    """Return the program's environment, which points the vendors' clients at the proxy."""
    env = dict(os.environ)
    for key in ("episode", "instructions", "prompt", "mcp_url", "say_url", "model", "model_url"):
        env.pop(name := f"MISSTEP_{key.upper()}", None)
        if "\0" not in description[key] and len(description[key].encode()) <= MAX_VARIABLE_BYTES:
            env[name] = description[key]
    root = description["model_url"].removesuffix("/v1")
    for vendor in _VENDORS:
        # With no model chosen, an agent that has its own key keeps its own model.
        has_own = any(map(env.get, (*vendor.keys, *vendor.urls)))
        if description["model"] != "local" or not has_own:
            env |= dict.fromkeys(vendor.urls, root + vendor.path) | {vendor.keys[0]: "misstep"}
    direct = filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"])
    env["no_proxy"] = env["NO_PROXY"] = ",".join(direct)
    return env


async def _run_program(words: list[str], description: JsonObject) -> str:
    """Run the program with the episode's description on stdin, and return its stdout."""
    # Files, not pipes: a program may never read its input, and its children may hold its output.
    with ExitStack() as stack:
        try:
            given, out, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            with open(given.fileno(), "wb", closefd=False) as writer:
                writer.write(encode(description) + b"\n")
            given.seek(0)
        except OSError as error:
            raise RunStopped(f"cannot write a temporary file: {error.strerror}") from None
        async with ProcessTree(log) as tree:
            env = _environment(description) | tree.variables
            try:
                process = await asyncio.create_subprocess_exec(
                    *words, stdin=given, stdout=out, stderr=log, env=env, start_new_session=True
                )
            except OSError as error:
                raise InputError(f"cannot start {words[0]}: {error.strerror}") from None
            tree.add(process.pid)
            try:
                status = await _wait_for_exit(process, out, log)
            finally:
                await tree.end()
                await process.wait()
        _require_disk_space()
        if status == OUTAGE_STATUS:
            raise ModelUnreachable(f"the agent reported an outage{_log_tail(log)}")
        if status < 0:
            raise AgentFailed(f"it was ended by signal {-status}{_log_tail(log)}")
        if status:
            raise AgentFailed(f"it exited with status {status}{_log_tail(log)}")
        out.seek(0)
        return out.read().decode("utf-8-sig", errors="replace").strip()


async def _wait_for_exit(
    process: asyncio.subprocess.Process, out: IO[bytes], log: IO[bytes]
) -> int:
    """Return the exit status. Raises `EpisodeError` if the program writes too much."""
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.1):
                await process.wait()
        for name, file, limit in (
            ("stdout", out, MAX_ANSWER_BYTES),
            ("stderr", log, MAX_LOG_BYTES),
        ):
            if os.fstat(file.fileno()).st_size > limit:
                raise EpisodeError(f"the agent wrote over {limit // 2**20} MB to {name}")
        if process.returncode is not None:
            return process.returncode


def _require_disk_space() -> None:
    """Stop the run if the disk is full, since a program's answer is then lost."""
    disk = shutil.disk_usage(folder := tempfile.gettempdir())
    if disk.total and not disk.free:
        raise RunStopped(f"the disk that holds {folder} is full")


def _log_tail(log: IO[bytes]) -> str:
    """Return a sentence with the last lines of stderr, or nothing if it is empty."""
    log.seek(max(0, os.fstat(log.fileno()).st_size - 4000))
    lines = [line.strip() for line in log.read().decode(errors="replace").splitlines()]
    tail = [shorten(line, 200) for line in lines if line.strip("^~")][-3:]
    return f". It last wrote: {' | '.join(tail)}" if tail else ""
