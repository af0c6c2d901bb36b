"""The `-o` keys of the τ² suites."""

from collections.abc import Sequence

from misstep.benchmarks.tau2.reward import EVALUATIONS
from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings
from misstep.episodes.suite import check_options

_KEYS = ("split", "steps", "errors", "protocol", "wording", "evaluation", "judge", "verify")
_GRADE_KEYS = ("tasks", "replay")


class Options:
    def __init__(self, settings: Settings) -> None:
        check_options(settings, (*_KEYS, *_GRADE_KEYS))
        self._given = settings.options
        mode = self._choice("mode", ("dual", "solo", "oracle", "both", "conversation"))
        self.mode = "dual" if mode == "conversation" else mode
        self.split = self._given.get("split", "base")
        self.steps, self.errors = self._count("steps", 200), self._count("errors", 10)
        self.enforce_protocol = self._choice("protocol", ("lenient", "strict")) == "strict"
        self.own_wording = self._choice("wording", ("found", "misstep")) == "misstep"
        self.evaluation = self._choice("evaluation", list(EVALUATIONS))
        self.skip_judge = self._choice("judge", ("ask", "skip")) == "skip"
        self.verify = self._choice("verify", ("on", "off")) == "on"
        self.current_tasks = self._choice("tasks", ("embedded", "current")) == "current"
        strict = self._choice("replay", ("lenient", "strict")) == "strict"
        self.strict_replay = strict or self.evaluation.endswith("ignore_basis")

    def _choice(self, key: str, choices: Sequence[str]) -> str:
        """The first choice is the default."""
        value = self._given.get(key, choices[0])
        if value not in choices:
            raise InputError(f"-o {key}: {unknown('value', value, choices)}")
        return value

    def _count(self, key: str, default: int) -> int:
        value = self._given.get(key, str(default))
        if not value.isdecimal() or len(value) > 9 or not int(value):
            raise InputError(f"-o {key} takes a whole number from 1 up, not {value!r}")
        return int(value)
