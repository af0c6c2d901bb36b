"""A run's settings and episodes without their secrets, and using them again afterwards."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.structs import asdict, replace

from misstep.core import secrets
from misstep.core.credentials import NOT_STORED, require_stored
from misstep.core.errors import InputError
from misstep.core.headers import storable_header
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.running.header import Header

_ROLES = ("", "user_", "judge_")
_TEXTS = ("scheduler", *(role + name for role in _ROLES for name in ("base_url", "extra")))
# These decide what is measured, so `resume` takes them only to get their secrets back.
_FIXED = ("agent", "extra", "user_extra", "judge_extra", "user_base_url", "judge_base_url")
_MASKED = "masked"  # the key in an episode's details that lists the marks put into it


def storable_run(header: Header) -> Header:
    settings = storable_settings(header.settings)
    stopped, notes = secrets.masked((header.stopped, header.notes))
    return replace(header, settings=settings, stopped=stopped, notes=notes)


def storable_settings(settings: Settings) -> Settings:
    """The settings as a run file keeps them. Their secrets are known from here on."""
    secrets.known.read_environment()
    changes: dict[str, Any] = {}
    if not settings.agent.startswith("python:"):
        changes["agent"] = secrets.storable(settings.agent)
    for role in _ROLES:
        changes[f"{role}header"] = tuple(map(storable_header, getattr(settings, f"{role}header")))
        if name := getattr(settings, f"{role}api_key_env"):
            secrets.add(os.environ.get(name, ""), name)
            is_name = name in os.environ or (name.isidentifier() and secrets.storable(name) == name)
            changes[f"{role}api_key_env"] = name if is_name else NOT_STORED
    changes |= {
        name: secrets.storable(text) for name in _TEXTS if (text := getattr(settings, name))
    }
    options = {key: _storable_option(key, text) for key, text in settings.options.items()}
    return dataclasses.replace(settings, **changes, options=options)


def _storable_option(key: str, text: str) -> str:
    return secrets.storable(f"{key}={text}").partition("=")[2]


def require_secrets(settings: Settings) -> None:
    """Refuse to play with an agent or an option that was stored without its secret."""
    given = {"--agent": settings.agent} | {f"-o {k}=…": v for k, v in settings.options.items()}
    for flag, text in given.items():
        require_stored(text, flag)


def given_again(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    """The stored settings with `changes`, in which what is measured differs only by its secrets."""
    options = changes.get("options", {})
    pairs = [
        (f"--{name.replace('_', '-')}", getattr(stored, name), changes[name])
        for name in _FIXED
        if name in changes
    ]
    pairs += [(f"-o {key}", stored.options.get(key), text) for key, text in options.items()]
    for flag, old, new in pairs:
        if old is None:
            raise InputError(f"the run had no {flag}; start a new run to add it")
        pattern = r"[^\s&\"']+".join(map(re.escape, old.split(NOT_STORED)))
        if secrets.storable(new) != old and not re.fullmatch(pattern, new):
            raise InputError(f"{flag} may differ from the run's only in its secrets: {old}")
    return dataclasses.replace(stored, **{**changes, "options": stored.options | options})


def storable_episode(episode: Episode) -> Episode:
    marks: set[str] = set()
    safe = secrets.masked(episode, marks)
    if not marks:
        return episode
    marks.update(safe.details.get(_MASKED, ()))
    return replace(safe, details=safe.details | {_MASKED: sorted(marks)})


@contextmanager
def unmasked(episode: Episode) -> Iterator[None]:
    """Fill a stored episode's variables in again, so that it is graded as it was played.

    If one is not set and the verdict changes, the mark may be the cause. Then the episode
    is `errored`.
    """
    if not (marks := episode.details.pop(_MASKED, None)):
        yield
        return
    whole, lost = secrets.restored(episode, marks)
    for name, value in asdict(whole).items():
        setattr(episode, name, value)
    if lost:
        episode.details[_MASKED] = lost
    before = episode.outcome
    yield
    if lost and {before, episode.outcome} == {"passed", "failed"}:
        names = [mark[1:-1] for mark in lost if mark != NOT_STORED]
        advice = f"set {', '.join(names)} and grade it again" if names else "run it again"
        episode.details["grading_error"] = episode.error
        episode.outcome, episode.checks, episode.misstep = "errored", [], None
        episode.error = (
            f"it had {before}, and a masked secret may be why it no longer does; {advice}"
        )
