"""The `-o` keys of the τ² suites."""

from misstep.benchmarks.tau2.scoring import EVALUATIONS
from misstep.core.errors import InputError
from misstep.core.options import choice, switch
from misstep.core.settings import Settings
from misstep.episodes.suite import check_options

_KEYS = ("split", "steps", "errors", "protocol", "wording", "evaluation", "judge", "verify")
_GRADE_KEYS = ("tasks", "replay")


class Tau2Options:
    def __init__(self, settings: Settings) -> None:
        check_options(settings, (*_KEYS, *_GRADE_KEYS))
        mode = choice(settings, "mode", ("dual", "solo", "oracle", "both", "conversation"))
        self.mode = "dual" if mode == "conversation" else mode  # as suite files call it
        self.split = settings.options.get("split", "base")
        self.steps, self.errors = _count(settings, "steps", 200), _count(settings, "errors", 10)
        self.enforce_protocol = choice(settings, "protocol", ("lenient", "strict")) == "strict"
        self.own_wording = choice(settings, "wording", ("found", "misstep")) == "misstep"
        self.evaluation = choice(settings, "evaluation", list(EVALUATIONS))
        self.skip_judge = choice(settings, "judge", ("ask", "skip")) == "skip"
        self.verify = switch(settings, "verify", default=True)
        self.current_tasks = choice(settings, "tasks", ("embedded", "current")) == "current"
        strict = choice(settings, "replay", ("lenient", "strict")) == "strict"
        self.strict_replay = strict or self.evaluation.endswith("ignore_basis")


def _count(settings: Settings, key: str, default: int) -> int:
    value = settings.options.get(key, str(default))
    if not value.isdecimal() or len(value) > 9 or not int(value):
        raise InputError(f"-o {key} takes a whole number from 1 up, not {value!r}")
    return int(value)
