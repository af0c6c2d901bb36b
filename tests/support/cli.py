"""Running the command line inside the test's own process."""

import json
from itertools import count
from typing import NamedTuple

from misstep.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Ran(NamedTuple):
    status: int
    summary: dict
    episodes: list
    path: str

    @property
    def outcomes(self):
        return [episode["outcome"] for episode in self.episodes]

    @property
    def only(self):
        (episode,) = self.episodes
        return episode


class Cli:
    def __init__(self, capture):
        self.capture, self.numbers = capture, count()

    def __call__(self, *arguments):
        self.capture.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = self.capture.readouterr()
        return Result(status, out.decode(), err.decode())

    def run(self, *arguments, command="run"):
        """Run (or grade) into a fresh file, and read back its summary and episodes."""
        path = f"run{next(self.numbers)}.db"
        result = self(command, *arguments, "--out", path, "--json")
        assert result.status != 2, result.err
        return Ran(result.status, result.json, self.episodes(path), path)

    def episodes(self, path):
        return [json.loads(line) for line in self("export", path).out.split("\n") if line]

    def refused(self, *arguments):
        """The message of a command that must exit with 2."""
        result = self(*arguments)
        assert (result.status, result.out) == (2, ""), result
        return result.err
