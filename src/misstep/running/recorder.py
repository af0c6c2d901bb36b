"""The one writer of a run file: it has a crew play episodes, and keeps each as it ends."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from misstep.core.errors import RunStopped
from misstep.core.records import Episode
from misstep.core.tasks import Ticket
from misstep.episodes.suite import Suite
from misstep.running.assess import was_played_out
from misstep.running.crew import Crew, Done, Work
from misstep.running.progress import Progress
from misstep.running.runfile import RunFile
from misstep.running.scheduler import concurrency

OUTAGE_STREAK = 50  # episodes in a row that got no reply from their model


class Recorder:
    def __init__(self, run: RunFile, suite: Suite, crew: Crew, progress: Progress) -> None:
        self.run, self._crew, self._progress = run, crew, progress
        self._at_once = concurrency(suite, run.header.settings)
        self._outages = 0
        self._retried: set[Ticket] = set()

    async def record(self, tickets: Sequence[Ticket]) -> None:
        """If the run has to stop early, its header says why."""
        header = self.run.header
        played = {}
        for episode in self.run.episodes(outcome="errored"):
            self._retried.add(ticket := Ticket(episode.task, episode.trial, episode.faults))
            if was_played_out(episode):
                played[ticket] = episode
        try:
            await self._crew.run(Work(tickets, played, self._at_once), self._keep)
        except RunStopped as error:
            header.stopped = str(error)
            self._progress.warn(f"The run stopped early: {error}")
        finally:
            header.spent = self._crew.budget.spent
            with suppress(RunStopped):  # the disk is full, as has been said
                self.run.save_header()

    def _keep(self, done: Done) -> None:
        self._add_attempts(done.episode)
        self.run.save(done.episode)
        if done.is_provisional:
            return
        if self.run.header.take_notes(done.episode.notes):
            self.run.save_header()
        self._progress.advance(done.episode)
        self._outages = self._outages + 1 if done.outage else 0
        if self._outages >= OUTAGE_STREAK:
            last = done.episode.error
            raise RunStopped(f"{self._outages} episodes in a row got no reply: {last}")

    def _add_attempts(self, episode: Episode) -> None:
        """An episode that replaces an errored one carries that one with it."""
        ticket = Ticket(episode.task, episode.trial, episode.faults)
        if ticket in self._retried and (earlier := self.run.episode(ticket)):
            replaced = [replace(earlier, attempts=[])] if earlier.outcome == "errored" else []
            episode.attempts = [*earlier.attempts, *replaced]
