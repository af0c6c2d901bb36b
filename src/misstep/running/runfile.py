"""The run file: one SQLite database with the settings, the tasks' fingerprints and the episodes."""

import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from filelock import FileLock, Timeout

from misstep.core.errors import InputError, RunStopped
from misstep.core.faults import NOT_APPLICABLE
from misstep.core.records import Episode, Outcome, decode_stored, possible_figures
from misstep.core.tasks import Ticket
from misstep.core.values import encode
from misstep.episodes.suite import Fingerprint
from misstep.running.header import Header
from misstep.running.naming import refuse_existing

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
_IN_ORDER = "FROM tasks CROSS JOIN episodes ON task = id {} ORDER BY position, faults, trial"


class Scores(msgspec.Struct, array_like=True):
    """The part of an episode that summaries need, stored apart so that they read fast."""

    metrics: dict[str, float]
    weights: dict[str, float]
    tags: dict[str, str]
    category: str | None
    blame: str | None
    attempts: int = 0

    def __post_init__(self) -> None:
        self.metrics, self.weights = possible_figures(self.metrics), possible_figures(self.weights)


class Row(NamedTuple):
    task: str
    faults: str
    trial: int
    outcome: Outcome
    scores: Scores


_headers = msgspec.json.Decoder(Header)
_episodes = msgspec.json.Decoder(Episode)
_scores = msgspec.json.Decoder(Scores)


class RunFile:
    """Any number of processes may read one; `writing` lets one at a time add to it."""

    def __init__(self, path: Path, *, write: bool = False) -> None:
        if not path.is_file():
            raise InputError(f"there is no run file at {path}")
        self.path = path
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
    def create(path: Path, header: Header, tasks: Mapping[str, Fingerprint]) -> None:
        """Write a run with no episodes yet. It appears whole or not at all."""
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(partial)) as db:
                db.executescript(f"BEGIN; {_SCHEMA}")
                db.execute("INSERT INTO run VALUES (?)", (_text(header.storable()),))
                rows = ((task, *fingerprint) for task, fingerprint in tasks.items())
                db.executemany("INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?)", rows)
                db.commit()
            refuse_existing(path)
            for leftover in ("-wal", "-shm"):  # of a deleted run; SQLite would replay them
                Path(f"{path}{leftover}").unlink(missing_ok=True)
            path.touch(exist_ok=False)
            partial.replace(path)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot create the run file {path}: {error}") from None
        finally:
            with suppress(OSError):
                partial.unlink()

    @classmethod
    @contextmanager
    def writing(cls, path: Path) -> Iterator[Self]:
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
                    run._fold_log()
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def _fold_log(self) -> None:
        """Put every episode in the main file, and drop the log unless a reader has it open."""
        with suppress(sqlite3.Error):
            self._db.execute("PRAGMA wal_checkpoint(FULL)").fetchall()  # waits for a query to end
            self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")

    def close(self) -> None:
        self._db.close()

    def save_header(self) -> None:
        with self._storing():
            self._db.execute("UPDATE run SET header = ?", (_text(self.header.storable()),))

    def add_task(self, task: str, fingerprint: Fingerprint) -> None:
        with self._storing():
            self._db.execute(
                "INSERT OR IGNORE INTO tasks VALUES (NULL, ?, ?, ?, ?)",
                (task, *fingerprint),
            )

    def save(self, episode: Episode) -> None:
        """Commit one episode, in place of any earlier try at it."""
        misstep = episode.misstep
        cause = (misstep.category, misstep.blame) if misstep else (None, None)
        scores = Scores(episode.metrics, episode.weights, episode.tags, *cause)
        scores.attempts = len(episode.attempts)
        key = (episode.task, episode.faults, episode.trial)
        with self._storing():
            values = (*key, episode.outcome, _text(scores), _text(episode))
            self._db.execute("REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?)", values)

    def tasks(self) -> dict[str, Fingerprint]:
        with self._reading():
            rows = self._db.execute("SELECT * FROM tasks ORDER BY position")
            return {task: Fingerprint(*parts) for _, task, *parts in rows}

    def outcomes(self) -> dict[Ticket, Outcome]:
        with self._reading():
            rows = self._db.execute("SELECT task, trial, faults, outcome FROM episodes")
            return {Ticket(*ticket): outcome for *ticket, outcome in rows}

    def episode(self, ticket: Ticket) -> Episode | None:
        query = "SELECT record FROM episodes WHERE task = ? AND trial = ? AND faults = ?"
        with self._reading():
            row = self._db.execute(query, (ticket.task, ticket.trial, ticket.faults)).fetchone()
            return decode_stored(row[0], _episodes) if row else None

    def inapplicable(self) -> set[Ticket]:
        """The episodes that were never played, since their faults do not apply to their task."""
        query = """SELECT task, trial, faults FROM episodes
            WHERE outcome = 'ungraded' AND json_extract(record, '$.stop') = ?"""
        with self._reading():
            return {Ticket(*ticket) for ticket in self._db.execute(query, (NOT_APPLICABLE,))}

    def rows(self) -> Iterator[Row]:
        """Every episode's scores, task by task."""
        query = f"SELECT task, faults, trial, outcome, scores {_IN_ORDER.format('')}"
        with self._reading():
            for task, faults, trial, outcome, scores in self._db.execute(query):
                yield Row(task, faults, trial, outcome, decode_stored(scores, _scores))

    def episodes(
        self, task: str | None = None, outcome: Outcome | None = None
    ) -> Iterator[Episode]:
        """The whole records, in the suite's order."""
        wanted = {key: value for key, value in (("id", task), ("outcome", outcome)) if value}
        where = f"WHERE {' AND '.join(f'{key} = :{key}' for key in wanted)}" if wanted else ""
        with self._reading():
            for (record,) in self._db.execute(f"SELECT record {_IN_ORDER.format(where)}", wanted):
                yield decode_stored(record, _episodes)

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


def is_run_file(path: Path) -> bool:
    """Whether it is a run file, or one of the files that SQLite keeps beside a run's."""
    main = Path(re.sub(r"-(wal|shm|lock)$", "", str(path)))
    with suppress(OSError), main.open("rb") as file:
        return file.read(72)[68:] == APPLICATION_ID.to_bytes(4)
    return False


def _text(record: object) -> str:
    return encode(record).decode()
