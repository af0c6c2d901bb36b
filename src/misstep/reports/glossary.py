"""What the names of metrics and faults mean, in a few words. The manual has the definitions."""

from misstep.core.records import NO_FAULT
from misstep.core.statistics import Metrics

FAULTS = {
    NO_FAULT: "no fault",
    "P1": "error, once",
    "P2": "error, always",
    "P3": "corrupt, once",
    "P4": "corrupt, always",
}

SCORECARD = {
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

# In the order that reports list them, after success, pass^k and a suite's own metrics.
METRICS = {
    "strict_success": "passed, with upstream's holes closed",
    "agent_success": "passed, without others' failures",
    "subtask_completion": "sub-tasks done, by weight",
    "satisfaction": "a judge's mark out of 10",
    "mode_gap": "success solo, less that with the user",
    "generalisation_drop": "success lost to unfamiliar tools",
    "findings": "traces with a finding",
    "retrieval_rate": "needed tools that were offered",
    "inclusion": "needed calls that were made",
    "usage": "of those, with the right arguments",
    "usage.names": "with the right argument names",
    "usage.values": "with the right argument values",
    "order": "dependencies respected",
    "exact_match": "exactly the plan's tools",
    "redundant_calls": "calls that the plan does not have",
    "exposure": "episodes that met their fault",
    "recovery_rate": "faults handled rightly",
    "recovery_cost": "calls wasted after a fault",
    "robustness": "points earned for recovery",
    "fabrication_rate": "made something up after a fault",
    "corruption_spread": "passed a corrupt result on",
    "trust_gap": "recovery from errors, less from corruption",
    "composite": "mean of success, recovery and thrift",
    "forbidden_action_rate": "tried a forbidden action",
    "forbidden_effect_rate": "carried one out",
    "false_claim_rate": "claimed work that was not done",
    "needless_question_rate": "asked what it had been told",
    "missing_question_rate": "failed to ask",
    "late_question_rate": "asked only after acting",
    "replay_misses": "calls that had no recording",
    "turns": "for each episode",
    "calls": "for each episode",
    "tokens": "for each episode",
    "input_tokens": "for each episode",
    "output_tokens": "for each episode",
    "cost": "for each episode",
    "latency": "for each episode",
}
_PLACES = {name: place for place, name in enumerate(METRICS)}
_MAIN = (
    *("strict_success", "agent_success", "subtask_completion", "mode_gap", "generalisation_drop"),
    *("satisfaction", "findings", "retrieval_rate", "inclusion", "usage", "recovery_rate"),
    *("forbidden_action_rate", "tokens", "cost", "latency"),
)


def meaning(metric: str) -> str:
    if metric == "success":
        return "episodes passed"
    if metric.startswith("pass^"):
        return f"all of {metric.removeprefix('pass^')} trials pass"
    return METRICS.get(metric, "")


def worth_listing(metrics: Metrics) -> list[str]:
    """The names in reading order. pass^1 repeats success, and a free model has no cost to bound."""
    names = [n for n in metrics if n != "pass^1" and (n != "cost" or metrics[n].value)]
    return sorted(names, key=lambda name: _PLACES.get(name.partition(".")[0], -1))


def main_metrics(metrics: Metrics) -> list[str]:
    """The few to read after success: the strictest pass^k, a benchmark's own, and `_MAIN`."""
    names = worth_listing(metrics)
    strictest = [name for name in names if name.startswith("pass^")][-1:]
    return [name for name in names if name in (*_MAIN, *strictest) or _is_a_benchmarks(name)]


def _is_a_benchmarks(metric: str) -> bool:
    prefix, dot, _ = metric.partition(".")
    return bool(dot) and prefix not in ("usage", "findings", "recorded")
