"""Merging tasks that ask for the same thing in nearly the same words."""

import re
from collections import defaultdict

from misstep.core.compare import normalize_text
from misstep.core.values import Json, digest, leaves
from misstep.regression.draft import TaskDraft

MIN_SHARED_WORDS = 0.7  # as a share of the shorter conversation's
MAX_COMPARED = 50  # of the tasks with the same checks, so that time stays linear

_SETUP_KEYS = ("state", "history", "instructions")


class DistinctTasks:
    """The tasks that are no near-duplicate of an earlier one."""

    def __init__(self) -> None:
        self.drafts: list[TaskDraft] = []
        self._by_checks: dict[str, list[tuple[set[str], TaskDraft]]] = defaultdict(list)

    def add(self, draft: TaskDraft) -> None:
        """Keep the task, or count it under the one that it repeats."""
        words = set(re.findall(r"[\u3040-\u9fff]|\w+", normalize_text(draft.words)))
        alike = self._by_checks[_checks_key(draft)]
        for others, first in alike[-MAX_COMPARED:]:
            if len(words & others) >= MIN_SHARED_WORDS * min(len(words), len(others)):
                first.duplicates += 1
                return
        alike.append((words, draft))
        self.drafts.append(draft)


def _checks_key(draft: TaskDraft) -> str:
    """Return what two tasks must share to be one. Another id or amount makes another task."""
    task, expect = draft.data, draft.data.get("expect", {})
    steps = task["todo"]["recorded_calls"] if draft.is_todo else expect["calls"]
    plan = [_fixed_part(inner) for step in steps for inner in step.get("parallel", [step])]
    # Without a call, only the words can tell that two failures are about different things.
    figures = None if plan else re.findall(r"\d+", draft.words)
    setup = [task.get(key) for key in _SETUP_KEYS]
    return digest([draft.is_todo, plan, figures, expect.get("says"), setup, "replies" in task])


def _fixed_part(step: Json) -> Json:
    """Return a step without what it does not compare."""
    rules = step.get("compare", {})
    values = {".".join(map(str, path)): value for path, value in leaves(step["args"])}
    return step["tool"], {
        path: normalize_text(value) if path in rules else value
        for path, value in values.items()
        if rules.get(path) != "any"
    }
