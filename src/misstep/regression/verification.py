"""Trying a regression task on a suite's world, with the reference agent."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

from misstep.agents.reference import run_reference
from misstep.audit import MAX_APPLICATIONS_AT_ONCE
from misstep.audit.runner import AuditEpisode, AuditRunner
from misstep.core.errors import DocumentError
from misstep.core.settings import Settings
from misstep.core.values import JsonObject, brief, format_call, shorten
from misstep.files.documents import Document, read_document
from misstep.models import ModelPool
from misstep.plans.expressions import escape_placeholders
from misstep.regression.draft import KnownTools, TaskDraft
from misstep.suites.loader import find_suite_file, load_suite, suite_of_document
from misstep.suites.suite_file import FileSuite
from misstep.text.tokens import mentions

# The suite's own tasks are not read: the export may be about to replace their file.
_PLACEHOLDER = {"id": "greeting", "prompt": "Hello.", "expect": {"calls": []}}


class TaskVerifier:
    """Says why a task cannot pass on one suite's world."""

    def __init__(self, suite: FileSuite, runner: AuditRunner) -> None:
        self.suite, self._runner = suite, runner
        self.is_live = suite.source.kind == "live"  # and so is never called
        is_slow = suite.application and suite.source.kind == "forkable"
        self.at_once = MAX_APPLICATIONS_AT_ONCE if is_slow else 1
        self.tools = KnownTools(suite.source.tools, not suite.application, not self.is_live)

    async def problem(self, draft: TaskDraft, data: JsonObject) -> str | None:
        """Return why this form of the draft's task cannot pass, or None if it can."""
        try:
            task = self.suite.parse_task(data)
        except DocumentError as error:
            return str(error)
        if self.is_live:
            return None
        return _problem(draft, await self._runner.run(task, run_reference), data)

    async def refusal_that_works(self, draft: TaskDraft) -> str | None:
        """Return a call that failed in the trace and works here, so that the plan stops short."""
        for call in () if self.is_live else draft.refused:
            step = {"tool": call.tool, "args": escape_placeholders(call.args)}
            plan = {"calls": [*draft.data["expect"]["calls"], step], "match": "includes"}
            with suppress(DocumentError):  # the suite has no such tool, so it fails here too
                task = self.suite.parse_task(draft.data | {"expect": plan})
                made = (await self._runner.run(task, run_reference)).calls
                if made and made[-1].tool == call.tool and made[-1].error is None:
                    return f"{format_call(call.tool, call.args)} works, and in the trace it failed"
        return None


@asynccontextmanager
async def open_verifier(source: str, settings: Settings) -> AsyncIterator[TaskVerifier]:
    """Yield a verifier for a suite's file or name."""
    suite = _file_suite(source, settings)
    await suite.discover_tools()
    async with (
        ModelPool(settings) as models,
        aclosing(AuditRunner(suite, settings, models)) as runner,
    ):
        yield TaskVerifier(suite, runner)


def _file_suite(source: str, settings: Settings) -> FileSuite:
    """Return a suite that takes tasks as a suite file writes them, on the source's world."""
    if path := find_suite_file(source):
        document = read_document(path)
        if isinstance(document.data, dict):
            document = document._replace(data={**document.data, "tasks": [_PLACEHOLDER]})
        return suite_of_document(document, settings)
    if isinstance(suite := load_suite(source, settings), FileSuite):
        return suite
    tools = {"suite": source, "data": settings.data, "options": dict(settings.options)}
    data = {"name": source, "tools": [tools], "tasks": [_PLACEHOLDER]}
    return FileSuite(Document(Path("--suite"), data))


def _problem(draft: TaskDraft, run: AuditEpisode, data: JsonObject) -> str | None:
    """Return how the reference's run falls short. It passes a look-up that fails, and says all."""
    if failed := next((call for call in run.calls if call.error), None):
        return f"{format_call(failed.tool, failed.args)} fails: {shorten(failed.error or '', 200)}"
    if not run.passed:
        reasons = (f"{c.name}: {c.reason}" for c in run.episode.checks if not c.passed)
        return next(reasons, run.episode.error or "it is not graded")
    had_results = {call.tool for call in draft.calls if call.value}
    if empty := had_results - {call.tool for call in run.calls if call.value}:
        return f"{min(empty)} finds nothing"
    results = "\n".join(call.result or "" for call in run.calls)
    if absent := [item for item in data["expect"].get("says", ()) if not mentions(results, item)]:
        return f"no result holds {brief(absent[0])}, which the agent answered"
    return None
