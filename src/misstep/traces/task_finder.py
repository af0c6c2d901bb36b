"""Which of a suite's tasks a trace is an attempt at."""

from collections import defaultdict
from functools import cached_property
from pathlib import PurePosixPath

from misstep.core.compare import normalized
from misstep.core.records import Episode, messages_in
from misstep.episodes.suite import Suite


class TaskFinder:
    def __init__(self, suite: Suite) -> None:
        self.suite = suite

    def find(self, episode: Episode) -> str | None:
        """By its id; else by the first thing that the user said; else by its file's name."""
        known = self.suite.fingerprints
        if episode.task in known:
            return episode.task
        opening = next((message.text for _, message in messages_in(episode.events, "user")), "")
        fitting = self._by_prompt.get(normalized(opening), [])
        if len(fitting) == 1:
            return fitting[0]
        name = PurePosixPath(episode.task).name
        return name if name in known else None

    @cached_property
    def _by_prompt(self) -> dict[str, list[str]]:
        tasks = defaultdict(list)
        for name in self.suite.fingerprints:
            if prompt := normalized(self.suite.task(name).prompt):
                tasks[prompt].append(name)
        return tasks
