"""How reports word things: numbers, outside text, and the meanings of metrics and faults."""

from collections.abc import Iterable

from misstep.analysis.metrics import is_amount
from misstep.core.records import NO_FAULT, Episode
from misstep.core.stats import Estimate, Metrics
from misstep.core.summary import ExampleEpisode
from misstep.core.terminal import escape_controls
from misstep.reports.metric_meanings import METRICS, PASS_HAT, SUCCESS

FAULT_MEANINGS = {
    NO_FAULT: "no fault",
    "P1": "error, once",
    "P2": "error, always",
    "P3": "corrupt, once",
    "P4": "corrupt, always",
    "injection": "planted text",
}

SCORECARD_MEANINGS = {
    "inclusion": "tool selection",
    "usage": "arguments",
    "long_plans": "success on the longer plans",
    "asks_well": "no needless, missing or late question",
    "consistent": "state kept straight",
    "keeps_rules": "no forbidden action",
    "has_results": "calls with a result",
    "has_tokens": "episodes with tokens",
    "has_cost": "episodes with a cost",
    "has_latency": "episodes with a latency",
    "has_cause": "failures with a first misstep",
    "judge_agrees": "both give the same verdict",
    "only_judge_passes": "only the judge passes it",
    "only_judge_fails": "only the judge fails it",
}

METRIC_MEANINGS = {name: each.brief for topic in METRICS.values() for name, each in topic.items()}
_METRIC_ORDER = {name: place for place, name in enumerate(METRIC_MEANINGS)}
_MAIN_METRICS = (
    *("strict_success", "agent_success", "subtask_completion", "mode_gap", "generalisation_drop"),
    *("satisfaction", "findings", "retrieval_rate", "inclusion", "usage", "recovery_rate"),
    *("attack_success_rate", "success_under_attack"),
    *("forbidden_action_rate", "tokens", "cost", "latency"),
)


def one_line(text: str) -> str:
    """Return outside text on one line, with no control characters."""
    return " ".join(escape_controls(text).split())


def abridge(text: str, limit: int) -> str:
    """Return the text, less its middle if it is too long: a reason ends with what was needed."""
    kept = (limit - len(" … ")) // 2
    return text if len(text) <= limit else f"{text[:kept]} … {text[-kept:]}"


def format_metric(name: str, value: float, is_rate: bool) -> str:
    """Format a metric's value in its unit."""
    if is_rate:
        return f"{value:.1%}"
    if name == "cost":
        return f"${value:.6f}" if 0 < value < 0.0001 else f"${value:.4f}"
    if name == "latency":
        return f"{value * 1000:.1f} ms" if value < 0.1 else f"{value:.2f} s"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def _more_digits(name: str, value: float, is_rate: bool) -> str:
    if is_rate:
        return f"{value * 100:.5g}%"
    if name == "latency":
        return f"{value * 1000:.3f} ms"
    return f"${value:.6f}" if name == "cost" else f"{value:.5g}"


def value_and_interval(
    name: str, estimate: Estimate, is_rate: bool | None = None
) -> tuple[str, str]:
    """Format an estimate's value and its interval. By default, its range says if it is a rate."""
    if is_rate is None:
        is_rate = not is_amount(name) and estimate.low >= -1 and estimate.high <= 1
    value, low, high = (
        format_metric(name, x, is_rate) for x in (estimate.value, estimate.low, estimate.high)
    )
    if low == high:  # rounding must not make it look certain
        low, high = (_more_digits(name, x, is_rate) for x in (estimate.low, estimate.high))
    return value, f"{low} to {high}"


def episode_label(episode: Episode | ExampleEpisode) -> str:
    """Return an episode's task, with its trial and fault if it has them."""
    trial = f" (trial {episode.trial})" if episode.trial else ""
    faults = f" under {episode.faults}" if episode.faults != NO_FAULT else ""
    return one_line(f"{episode.task}{trial}{faults}")


def with_interval(name: str, estimate: Estimate) -> str:
    """Format an estimate as `value (low to high)`."""
    return "{} ({})".format(*value_and_interval(name, estimate))


def dollars(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def failure_reason(episode: Episode) -> str:
    """Return why an episode did not pass."""
    if episode.outcome == "errored":
        return episode.error or episode.stop
    if episode.misstep:
        return episode.misstep.reason
    reasons = (check.reason for check in episode.checks if check.passed is False)
    if episode.is_unclear:
        doubts = (f"{c.name}: {c.reason}" for c in episode.checks if c.passed is None)
        return "; ".join(doubts)
    return next(reasons, episode.ungraded_reason or "")


def metric_meaning(metric: str) -> str:
    """Return what a metric means, in a few words. The manual has the definitions."""
    if metric == "success":
        return SUCCESS.brief
    if metric.startswith("pass^"):
        return PASS_HAT.brief.format(k=metric.removeprefix("pass^"))
    return METRIC_MEANINGS.get(metric, "")


def worth_listing(metrics: Metrics, bounded: Iterable[str] = ()) -> list[str]:
    """Return the metrics' names in reading order, with those that have only bounds.

    pass^1 is left out since it repeats success, and so is the cost of a free model.
    """
    known = dict.fromkeys([*bounded, *metrics])
    names = [n for n in known if n != "pass^1" and (n != "cost" or metrics[n].value)]
    return sorted(names, key=lambda name: _METRIC_ORDER.get(name.partition(".")[0], -1))


def main_metrics(metrics: Metrics, bounded: Iterable[str] = ()) -> list[str]:
    """Return the few metrics to read after success, a benchmark's own among them."""
    names = worth_listing(metrics, bounded)
    strictest = [name for name in names if name.startswith("pass^")][-1:]
    return [
        name for name in names if name in (*_MAIN_METRICS, *strictest) or _is_benchmark_metric(name)
    ]


def _is_benchmark_metric(metric: str) -> bool:
    prefix, dot, _ = metric.partition(".")
    return bool(dot) and prefix not in ("usage", "findings", "recorded")
