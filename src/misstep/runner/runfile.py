"""The run file: one SQLite database with the settings, the tasks' fingerprints and the episodes.

It never holds a secret. The functions at the end mask secrets on the way in, and restore them where
a stored run is resumed or graded again.
"""

import dataclasses
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any, Self

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import asdict, replace

from misstep.agents import agent_traits
from misstep.core import secrets
from misstep.core.credentials import NOT_STORED, require_stored
from misstep.core.errors import InputError, RunStopped
from misstep.core.faults import NOT_APPLICABLE
from misstep.core.records import (
    MAX_METRIC_VALUE,
    Episode,
    Outcome,
    decode_stored,
    has_blame_opinion,
    merged_models,
)
from misstep.core.secrets import storable_header
from misstep.core.settings import Settings
from misstep.core.summary import ReaderUse, Row, Scores
from misstep.core.task import EpisodeKey
from misstep.core.values import digest, encode
from misstep.core.verification import VerificationPlan
from misstep.episodes.suite import Fingerprint
from misstep.runner.marks import EpisodeAddress, Mark, apply_marks, read_marks, standing_check_marks
from misstep.runner.sharing import SharedReply, Trial, trial_of

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"MSTP")

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE run (header TEXT NOT NULL);
CREATE TABLE tasks (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,
    setup TEXT NOT NULL, checks TEXT NOT NULL, own TEXT NOT NULL
);
CREATE TABLE episodes (
    task TEXT NOT NULL, faults TEXT NOT NULL, trial INTEGER NOT NULL, outcome TEXT NOT NULL,
    scores TEXT NOT NULL, record TEXT NOT NULL, UNIQUE (task, faults, trial)
);
"""
# Only a run whose fault conditions share their requests has this table.
_SHARED_REPLIES = """CREATE TABLE IF NOT EXISTS shared_replies (
    task TEXT NOT NULL, trial INTEGER NOT NULL, draw TEXT NOT NULL, record TEXT NOT NULL,
    UNIQUE (task, trial, draw)
)"""
_IN_ORDER = "FROM tasks CROSS JOIN episodes ON task = id {} ORDER BY position, faults, trial"

_episodes = msgspec.json.Decoder(Episode)
_scores = msgspec.json.Decoder(Scores)

_ROLES = ("", "user_", "judge_")
_TEXT_SETTINGS = ("scheduler", *(role + name for role in _ROLES for name in ("base_url", "extra")))
# These decide what is measured, so `resume` takes them only to get their secrets back.
_FIXED_SETTINGS = ("agent", "extra", "user_extra", "judge_extra", "user_base_url", "judge_base_url")


class RunHeader(msgspec.Struct, kw_only=True):
    """What a run file says of the run as a whole."""

    suite: str  # its name
    source: str | None  # what to load it from; None if there is nothing to resume
    graded_against: str | None = None  # for imported episodes, the source of their suite
    fingerprint: str = ""  # of the whole suite
    shared: dict[str, str] = {}  # of each part that all its tasks share
    settings: Settings = msgspec.field(default_factory=Settings)
    folder: str = ""  # where the run began, which relative paths in the settings start from
    planned: int = 0  # episodes
    created: str = ""
    version: str = ""  # of Misstep
    spent: float = 0.0  # US dollars, including what unfinished episodes cost
    stopped: str | None = None  # why the run ended early
    notes: list[str] = []
    tools: dict[str, bool] = {}  # the agent's, each with whether it writes
    rivals: int = 0  # how many others it ran against, if it could be stopped early
    code: dict[str, str] = {}  # a digest of each file of the agent's, and of the suite's helpers
    absent: list[str] = []  # tasks of the suite that it was graded against, and has no episode of
    label: str = ""  # what `--vary` changed in it; the name from `--label` is in `settings`
    instructions: str | None = None  # a suite file's, so that a comparison can show an edit
    models: dict[str, str] = {}  # those of all its episodes; see `Episode.models`
    verifies: VerificationPlan | None = None  # set if it holds only what another run had failed

    def __post_init__(self) -> None:
        if not 0 <= self.spent <= MAX_METRIC_VALUE:  # an old release took a server at its word
            self.spent = 0.0

    def add_notes(self, notes: Sequence[str]) -> bool:
        """Add an episode's notes, and return whether any was new."""
        new = [note for note in notes if note not in self.notes]
        self.notes += new
        return bool(new)

    def add_models(self, models: Mapping[str, str]) -> bool:
        """Add an episode's models, and return whether any was new."""
        known, self.models = self.models, merged_models(self.models, models)
        return self.models != known

    @property
    def unused_replacement(self) -> str | None:
        """A sentence on the names in `--replace-model` that no request has asked for, if any."""
        if not agent_traits(self.settings.agent).uses_model:
            return None
        unused = {k: v for k, v in self.settings.replacements.items() if k not in self.models}
        if not unused:
            return None
        asked = f" The application asked for {', '.join(sorted(self.models))}."
        return (
            f"No request named {' or '.join(unused)}, so {' or '.join(unused.values())} was not "
            f"tested in its place.{asked if self.models else ''}"
        )

    @property
    def run_id(self) -> str:
        """A digest that tells this run from a later one of the same name."""
        return digest([self.created, self.fingerprint, self.settings.model])

    @property
    def home(self) -> Path:
        """The folder that relative paths in the settings start from, if it is on this machine."""
        return Path(self.folder) if Path(self.folder).is_dir() else Path()


def new_header(
    suite: str, source: str | None, settings: Settings, tasks: Mapping[str, Fingerprint]
) -> RunHeader:
    """Return the header of a run that begins here and now."""
    return RunHeader(
        suite=suite,
        source=source,
        fingerprint=digest(dict(tasks)),
        settings=settings,
        folder=str(Path.cwd()),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        version=metadata.version("misstep"),
    )


_headers = msgspec.json.Decoder(RunHeader)


class RunFile:
    """An open run file. Its rows and episodes are read with the marks on unclear checks applied.

    Any number of processes may read one, and one at a time may add to it, through `writing`:

        with closing(RunFile(path)) as run:
            failed = list(run.episodes(outcome="failed"))
    """

    def __init__(self, path: Path, *, write: bool = False) -> None:
        if not path.is_file():
            raise InputError(f"there is no run file at {path}")
        self.path, self._absolute_path = path, path.absolute()
        with self._reading():
            uri = f"{path.resolve().as_uri()}?mode={'rw' if write else 'ro'}"
            self._db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            if self._db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise InputError(f"{path} is not a Misstep run file")
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise InputError(
                    f"{path} has format {version}, newer than this Misstep reads; upgrade it"
                )
            (header,) = self._db.execute("SELECT header FROM run").fetchone()
            self.header = decode_stored(header, _headers)

    @staticmethod
    def create(path: Path, header: RunHeader, tasks: Mapping[str, Fingerprint]) -> None:
        """Write a run with no episodes yet. It appears whole or not at all."""
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.touch(mode=0o600)  # SQLite gives its other files the same mode
            with closing(sqlite3.connect(partial)) as db:
                db.executescript(f"BEGIN; {_SCHEMA}")
                db.execute("INSERT INTO run VALUES (?)", (_header_json(header),))
                rows = ((task, *fingerprint) for task, fingerprint in tasks.items())
                db.executemany("INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?)", rows)
                db.commit()
            refuse_existing(path)
            for leftover in ("-wal", "-shm"):  # of a deleted run; SQLite would replay them
                Path(f"{path}{leftover}").unlink(missing_ok=True)
            path.touch(mode=0o600, exist_ok=False)
            partial.replace(path)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot create the run file {path}: {error}") from None
        finally:
            with suppress(OSError):
                partial.unlink()

    @classmethod
    @contextmanager
    def writing(cls, path: Path) -> Iterator[Self]:
        """Open the file for writing. Raises `InputError` if another process has it so."""
        cls(path).close()
        lock = FileLock(f"{path.absolute()}-lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another process is writing to {path}; let it finish") from None
        except OSError as error:
            raise InputError(f"cannot write beside {path}: {error.strerror}") from None
        try:
            with closing(cls(path, write=True)) as run:
                with run._storing():
                    run._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
                try:
                    yield run
                finally:
                    run._checkpoint()
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def _checkpoint(self) -> None:
        """Move every episode into the main file, and drop the log unless a reader has it open."""
        with suppress(sqlite3.Error):
            self._db.execute("PRAGMA wal_checkpoint(FULL)").fetchall()  # waits for a query to end
            self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")

    def close(self) -> None:
        self._db.close()

    def save_header(self) -> None:
        with self._storing():
            self._db.execute("UPDATE run SET header = ?", (_header_json(self.header),))

    def add_task(self, task: str, fingerprint: Fingerprint) -> None:
        """Add a task, unless the run has it. An import learns its tasks as it reads."""
        with self._storing():
            self._db.execute(
                "INSERT OR IGNORE INTO tasks VALUES (NULL, ?, ?, ?, ?)", (task, *fingerprint)
            )

    def save(self, episode: Episode) -> None:
        """Commit one episode, in place of any earlier try at it."""
        episode = storable_episode(episode)
        scores = _scores_of(episode)
        key = (episode.task, episode.faults, episode.trial)
        with self._storing():
            values = (*key, episode.outcome, _json_text(scores), _json_text(episode))
            self._db.execute("REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?)", values)

    def shared_replies(self) -> list[SharedReply]:
        """Return the replies of the trials that have not ended. The file must be open to write."""
        with self._storing():
            self._db.execute(_SHARED_REPLIES)
        with self._reading():
            rows = self._db.execute("SELECT record FROM shared_replies")
            return [msgspec.json.decode(record, type=SharedReply) for (record,) in rows]

    def keep_replies(self, replies: Sequence[SharedReply]) -> None:
        """Commit replies that have been paid for, so that a `resume` need not pay again."""
        rows = ((*trial_of(each.payer), each.draw, _json_text(each)) for each in replies)
        with self._storing():
            self._db.executemany("REPLACE INTO shared_replies VALUES (?, ?, ?, ?)", rows)

    def drop_replies(self, trial: Trial) -> None:
        with self._storing():
            self._db.execute("DELETE FROM shared_replies WHERE task = ? AND trial = ?", trial)

    def tasks(self) -> dict[str, Fingerprint]:
        """Return every task's fingerprint by its stored id, in the suite's order."""
        with self._reading():
            rows = self._db.execute("SELECT * FROM tasks ORDER BY position")
            return {task: Fingerprint(*parts) for _, task, *parts in rows}

    def outcomes(self) -> dict[EpisodeKey, Outcome]:
        with self._reading():
            rows = self._db.execute("SELECT task, trial, faults, outcome FROM episodes")
            return {EpisodeKey.parse(*key): outcome for *key, outcome in rows}

    def episode(self, key: EpisodeKey) -> Episode | None:
        query = "SELECT record FROM episodes WHERE task = ? AND trial = ? AND faults = ?"
        with self._reading():
            row = self._db.execute(query, (key.stored_id, key.trial, key.faults)).fetchone()
            return self._decode_episode(row[0]) if row else None

    def inapplicable(self) -> set[EpisodeKey]:
        """Return the episodes that never ran, since their fault does not apply to their task."""
        query = """SELECT task, trial, faults FROM episodes
            WHERE outcome = 'ungraded' AND json_extract(record, '$.stop') = ?"""
        with self._reading():
            return {EpisodeKey.parse(*key) for key in self._db.execute(query, (NOT_APPLICABLE,))}

    def rows(self) -> Iterator[Row]:
        """Yield every episode's scores, task by task."""
        query = f"SELECT task, faults, trial, outcome, scores {_IN_ORDER.format('')}"
        with self._reading():
            for task, faults, trial, outcome, scores in self._db.execute(query):
                row = Row(task, faults, trial, outcome, decode_stored(scores, _scores))
                is_marked = row.scores.unclear_checks and row[:3] in self.check_marks
                lacks_opinion = row.scores.blame == "user" and row.scores.is_blame_opinion is None
                if (is_marked or lacks_opinion) and (episode := self.episode(EpisodeKey.of(row))):
                    row = row._replace(outcome=episode.outcome, scores=_scores_of(episode))
                yield row

    def episodes(
        self, task: str | None = None, outcome: Outcome | None = None
    ) -> Iterator[Episode]:
        """Yield the whole records, in the suite's order."""
        tests = ["id = :task"] if task else []
        if outcome:  # a mark may have given it to an episode that is stored as ungraded
            tests.append("outcome IN (:outcome, :stored)")
        query = _IN_ORDER.format(f"WHERE {' AND '.join(tests)}" if tests else "")
        stored = "ungraded" if outcome and self.check_marks else outcome
        with self._reading():
            wanted = {"task": task, "outcome": outcome, "stored": stored}
            for (record,) in self._db.execute(f"SELECT record {query}", wanted):
                episode = self._decode_episode(record)
                if outcome in (None, episode.outcome):
                    yield episode

    @cached_property
    def check_marks(self) -> dict[EpisodeAddress, dict[str, Mark]]:
        """The marks that stand on checks, by episode and by the check's name."""
        return standing_check_marks(read_marks(self._absolute_path, self.header.run_id))

    def _decode_episode(self, record: str) -> Episode:
        episode = decode_stored(record, _episodes)
        if marks := self.check_marks.get((episode.task, episode.faults, episode.trial)):
            apply_marks(episode, marks)
        return episode

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise InputError(f"{self.path} is not a readable Misstep run file: {error}") from None

    @contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise RunStopped(f"cannot write to {self.path}: {error}") from None


def _scores_of(episode: Episode) -> Scores:
    misstep = episode.misstep
    cause = (misstep.category, misstep.blame) if misstep else (None, None)
    scores = Scores(episode.metrics, episode.weights, episode.tags, *cause)
    scores.attempts, scores.sharing = len(episode.attempts), episode.sharing
    if log := episode.reader_log:
        scores.reader = ReaderUse(log.model, len(log.exchanges), log.cost)
        scores.reader_problem = log.problem
    if unclear := episode.unclear_checks:
        scores.unclear_checks, scores.is_unclear = unclear, episode.is_unclear
    scores.may_be_forbidden = bool(episode.may_be_forbidden)
    scores.has_unclear_conduct = bool(episode.unclear_metrics)
    scores.is_blame_opinion = misstep is not None and has_blame_opinion(misstep)
    return scores


def is_run_file(path: Path) -> bool:
    """Return whether this is a run file, or one of the files that SQLite keeps beside one."""
    main = Path(re.sub(r"-(wal|shm|lock)$", "", str(path)))
    with suppress(OSError), main.open("rb") as file:
        return file.read(72)[68:] == APPLICATION_ID.to_bytes(4)
    return False


def _json_text(record: object) -> str:
    return encode(record).decode()


def new_run_path(suite: str) -> Path:
    """Return an unused path under `runs/`, named for the suite and the time."""
    stem = re.sub(r"\W+", "-", suite).strip("-")[:60] + datetime.now().strftime("-%Y%m%d-%H%M%S")
    names = (Path("runs", f"{stem}{f'-{n}' if n > 1 else ''}.db") for n in count(1))
    # The files of several runs made at once all begin with the name.
    return next(path for path in names if not any(path.parent.glob(f"{path.stem}*")))


def refuse_existing(path: Path) -> None:
    """Raise `InputError` if the path is taken, since a run is never overwritten."""
    if path.exists():
        raise InputError(
            f"{path} exists, and a run is never overwritten; "
            f"choose another --out, or carry it on with: misstep resume {path}"
        )


def _header_json(header: RunHeader) -> str:
    settings = storable_settings(header.settings)
    texts = {name: getattr(header, name) for name in ("stopped", "notes", "instructions")}
    masked = {name: secrets.masked(text) for name, text in texts.items()}
    return _json_text(replace(header, settings=settings, **masked))


def storable_settings(settings: Settings) -> Settings:
    """Return the settings with their secrets masked, and register those secrets."""
    secrets.known.read_environment()
    changes: dict[str, Any] = {}
    if agent_traits(settings.agent).argument != "function":  # a path holds no secret
        changes["agent"] = secrets.storable(settings.agent)
    for role in _ROLES:
        changes[f"{role}header"] = tuple(map(storable_header, getattr(settings, f"{role}header")))
        if name := getattr(settings, f"{role}api_key_env"):
            secrets.add(os.environ.get(name, ""), name)
            is_name = name in os.environ or (name.isidentifier() and secrets.storable(name) == name)
            changes[f"{role}api_key_env"] = name if is_name else NOT_STORED
    changes |= {
        name: secrets.storable(text) for name in _TEXT_SETTINGS if (text := getattr(settings, name))
    }
    changes["label"] = secrets.mask(settings.label or "").strip() or None
    options = {key: _storable_option(key, text) for key, text in settings.options.items()}
    return dataclasses.replace(settings, **changes, options=options)


def _storable_option(key: str, text: str) -> str:
    return secrets.storable(f"{key}={text}").partition("=")[2]


def require_secrets(settings: Settings) -> None:
    """Raise `InputError` if the agent or an option was stored without its secret."""
    given = {"--agent": settings.agent} | {f"-o {k}=…": v for k, v in settings.options.items()}
    for flag, text in given.items():
        require_stored(text, flag)


def with_secrets_restored(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return the stored settings with `changes`. What is measured may differ only by secrets."""
    options = changes.get("options", {})
    pairs = [
        (f"--{name.replace('_', '-')}", getattr(stored, name), changes[name])
        for name in _FIXED_SETTINGS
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


def storable_episode(episode: Episode, hidden: secrets.Secrets = secrets.known) -> Episode:
    """Return the episode with its secrets masked, and a list of the marks that replace them."""
    marks: set[str] = set()
    safe = hidden.masked(episode, marks)
    if not marks:
        return episode
    marks.update(safe.masked_secrets or ())
    safe = replace(safe, details=dict(safe.details))  # the original may share them
    safe.masked_secrets = sorted(marks)
    return safe


@contextmanager
def unmasked(episode: Episode) -> Iterator[None]:
    """Restore a stored episode's secrets from the environment, so that it is graded as it ran.

    If one is not set and the outcome changes within the block, its mark may be the cause. The
    episode is then `errored`.
    """
    if not (marks := episode.masked_secrets):
        yield
        return
    episode.masked_secrets = None
    whole, lost = secrets.restored(episode, marks)
    for name, value in asdict(whole).items():
        setattr(episode, name, value)
    if lost:
        episode.masked_secrets = lost
    before = episode.outcome
    yield
    if lost and {before, episode.outcome} == {"passed", "failed"}:
        names = [mark[1:-1] for mark in lost if mark != NOT_STORED]
        advice = f"set {', '.join(names)} and grade it again" if names else "run it again"
        episode.checks, episode.misstep = [], None
        episode.fail_grading(
            f"it had {before}, and a masked secret may be why it no longer does; {advice}"
        )
