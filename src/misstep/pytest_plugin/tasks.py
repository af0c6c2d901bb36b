"""Collecting a suite's tasks, and running those that pytest selected."""

import dataclasses
import os
import shlex
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import pytest

from misstep.analysis.settling import how_to_settle
from misstep.analysis.unclear import format_bounds
from misstep.core.errors import InputError, RunStopped
from misstep.core.records import Episode
from misstep.core.settings import USER_SETTINGS, Settings
from misstep.core.summary import Bounds, bounds_of
from misstep.core.task import EpisodeKey
from misstep.reports.finding import finding_lines
from misstep.reports.formatting import episode_label, failure_reason, one_line
from misstep.runner.event_loop import run_to_end
from misstep.runner.run import Progress, select_tasks, start_run
from misstep.runner.runfile import RunFile, new_run_path
from misstep.suites.loader import load_suite
from misstep.worlds.loader import restore_imports


class SuiteTests:
    """The pytest hooks, which are registered only when `--misstep` names a suite."""

    def __init__(self, config: pytest.Config) -> None:
        self.sources: list[str] = config.getoption("misstep")
        self.settings = _parse_settings(config)
        if not 0 <= config.getoption("misstep_min_success") <= 1:
            raise pytest.UsageError("--misstep-min-success is a rate from 0 to 1")
        config.addinivalue_line("markers", "misstep: a task of a Misstep suite")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            for source in self.sources:
                suite = SuiteNode.from_parent(collector, name=source, nodeid=source)
                suite.settings = self.settings
                report.result.append(suite)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Run the selected tasks at once, for concurrency. Under xdist, each test runs its own."""
        options = session.config.option
        if hasattr(session.config, "workerinput") or options.collectonly or session.testsfailed:
            return
        chosen: dict[SuiteNode, list[str]] = {}
        for item in getattr(session, "items", ()):
            if isinstance(item, TaskTest):
                chosen.setdefault(item.suite, []).append(item.task)
        for suite, tasks in chosen.items():
            suite.run_tasks(tasks)


def _parse_settings(config: pytest.Config) -> Settings:
    """Turn the `--misstep-*` flags into `Settings`."""
    given = {name: config.getoption(f"misstep_{name}") for name in ("model", "agent", "trials")}
    defaults = {f.name: f.default for f in USER_SETTINGS.values() if f.name != "options"}
    options = {}
    for pair in config.getoption("misstep_set") or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise pytest.UsageError(f"--misstep-set takes NAME=VALUE, not {pair!r}")
        setting = name.replace("-", "_")
        if setting not in defaults:
            options[name] = value
        elif defaults[setting] == ():  # it may be repeated
            given.setdefault(setting, []).append(value)
        else:
            given[setting] = value
    given = {name: value for name, value in given.items() if value is not None}
    given |= {"options": options, "is_model_named": "model" in given}
    try:
        return msgspec.convert(given, Settings, strict=False)
    except (msgspec.ValidationError, InputError) as error:
        raise pytest.UsageError(f"misstep: {error}") from None


class SuiteNode(pytest.Collector):
    """The collector of one suite, with a test for each task."""

    settings: Settings

    def collect(self) -> Iterator["TaskTest"]:
        self.results: dict[str, Path | Exception] = {}
        try:
            tasks = select_tasks(load_suite(self.name, self.settings), self.settings)
        except InputError as error:
            raise self.CollectError(one_line(str(error))) from None
        finally:
            restore_imports()
        for task in tasks:
            yield TaskTest.from_parent(self, name=one_line(task), suite=self, task=task)

    def run_tasks(self, tasks: list[str]) -> None:
        """Run these tasks, and note the run file that holds each, or why there is none."""
        ids = tuple(EpisodeKey.parse(task).suite_id for task in tasks)
        settings = dataclasses.replace(self.settings, task=ids, limit=None)
        worker = os.environ.get("PYTEST_XDIST_WORKER", "")
        out = new_run_path(f"pytest {worker} {Path(self.name).stem}").absolute()
        try:
            run_to_end(start_run(self.name, settings, out, Progress()))
        except (InputError, RunStopped) as error:
            self.results |= dict.fromkeys(tasks, error)
        else:
            self.results |= dict.fromkeys(tasks, out)
        finally:
            restore_imports()


class TaskTest(pytest.Item):
    """One task as a test. An outage is an error in set-up: neither a pass nor a failure.

    So is a result that depends on unclear episodes.
    """

    def __init__(self, *, suite: SuiteNode, task: str, **node: Any) -> None:
        super().__init__(**node)
        self.suite, self.task = suite, task
        self.add_marker("misstep")

    def setup(self) -> None:
        if self.task not in self.suite.results:
            self.suite.run_tasks([self.task])
        if isinstance(path := self.suite.results[self.task], Exception):
            pytest.fail(one_line(str(path)), pytrace=False)
        with closing(RunFile(path)) as run:
            self.run_path, self.episodes = path, list(run.episodes(self.task))
            if len(self.episodes) < run.header.planned // len(run.tasks()):
                pytest.fail(one_line(f"the run stopped early: {run.header.stopped}"), pytrace=False)
        if errored := [episode for episode in self.episodes if episode.outcome == "errored"]:
            pytest.fail(self._explain("errored", errored), pytrace=False)
        if (bounds := self._bounds()) and self._is_enough(bounds[0]) != self._is_enough(bounds[1]):
            unclear = self._explain("unclear", [e for e in self.episodes if e.is_unclear])
            settle = f"Success is {format_bounds(bounds)}; {how_to_settle(str(path))}"
            pytest.fail(f"{unclear}\n{one_line(settle)}", pytrace=False)

    def runtest(self) -> None:
        if (bounds := self._bounds()) is None:
            pytest.skip(one_line(failure_reason(self.episodes[0])))
        if not self._is_enough(bounds[1]):
            failed = [episode for episode in self.episodes if episode.outcome == "failed"]
            pytest.fail(self._explain("failed", failed), pytrace=False)

    def _bounds(self) -> Bounds | None:
        counts = Counter(episode.standing for episode in self.episodes)
        return bounds_of(counts["passed"], counts["failed"], counts["unclear"])

    def _is_enough(self, success: float) -> bool:
        return success >= float(self.config.getoption("misstep_min_success")) - 1e-9

    def _explain(self, outcome: str, episodes: list[Episode]) -> str:
        lines = [f"{episode_label(e)}: " + "\n  ".join(finding_lines(e)) for e in episodes]
        command = shlex.join(["misstep", "show", str(self.run_path), self.task])
        tally = f"{len(episodes)} of {len(self.episodes)} {outcome}"
        return "\n".join([*lines, one_line(f"{tally}; see them with: {command}")])

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid
