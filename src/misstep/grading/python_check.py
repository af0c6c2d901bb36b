"""The `python` check: the user's own function."""

import asyncio
import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from misstep.core.errors import Errored, InputError, Invalid, Location, describe, unknown
from misstep.core.frozen import Snapshot
from misstep.core.shapes import as_list, read
from misstep.core.state import Clock, State, open_state
from misstep.core.values import Json, digest
from misstep.grading.evidence import Check, Evidence, Failure, Scope
from misstep.worlds.threads import invoke, is_cancellation
from misstep.worlds.user_code import load_function, split_reference


def _state(snapshot: Snapshot) -> State:
    return open_state(snapshot, Clock(), "", shared=False)


# What a function gets, by the names of its parameters. Each is a copy.
_OFFERED: dict[str, Callable[[Evidence], Any]] = {
    "state": lambda evidence: _state(evidence.final),
    "before": lambda evidence: _state(evidence.start),
    "answer": lambda evidence: evidence.answer,
    "calls": lambda evidence: deepcopy(list(evidence.calls.values())),
    "episode": lambda evidence: deepcopy(evidence.episode),
}


class UserCheck(NamedTuple):
    function: Callable[..., Any]
    wants: tuple[str, ...]
    fingerprint: str


def _parse(data: Json, scope: Scope, at: Location) -> list[UserCheck]:
    checks = []
    for item in as_list(data) or [None]:
        reference = read(item, str, at)
        try:
            function = load_function(reference, scope.folder)
        except InputError as error:
            raise Invalid(at, str(error)) from None
        wants = tuple(inspect.signature(function).parameters)
        if stray := [name for name in wants if name not in _OFFERED]:
            raise Invalid(at, f"{reference} has an {unknown('parameter', stray[0], _OFFERED)}")
        code = split_reference(reference, scope.folder)[0].read_bytes()
        checks.append(UserCheck(function, wants, digest(code)))
    return checks


async def _run(checks: list[UserCheck], evidence: Evidence) -> Failure | None:
    for function, wants, _ in checks:
        name = getattr(function, "__name__", "check")
        try:
            result = await invoke(function, **{key: _OFFERED[key](evidence) for key in wants})
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_cancellation(error):
                raise
            raise Errored(f"the check {name} raised {describe(error)}") from error
        match result:
            case True | (True, str()):
                continue
            case False:
                return Failure(f"{name} returned False")
            case str(reason) | (False, str(reason)):
                return Failure(reason or f"{name} failed")
        raise Errored(f"the check {name} must return True, False or a reason, not {result!r:.60}")
    return None


PYTHON = Check(_parse, _run)
