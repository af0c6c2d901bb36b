"""What the scorecard reads in one episode, beside the metrics that grading stored."""

from misstep.core.records import Episode, calls_in

_QUESTIONS = ("needless_question_rate", "missing_question_rate", "late_question_rate")
_STATE_CHECKS = ("state", "leftovers")


def signals(episode: Episode) -> dict[str, float]:
    """Each is from 0 to 1, and is left out where it does not apply."""
    found, metrics = episode.metrics | _completeness(episode), episode.metrics
    if episode.outcome == "ungraded":
        return found
    found["success"] = float(episode.outcome == "passed")
    if asked := [metrics[name] for name in _QUESTIONS if name in metrics]:
        found["asks_well"] = float(not any(asked))
    if "forbidden_action_rate" in metrics:
        found["keeps_rules"] = 1 - metrics["forbidden_action_rate"]
    return found | _consistency(episode) | _agreement(episode)


def _consistency(episode: Episode) -> dict[str, float]:
    checks = [check.passed for check in episode.checks if check.name in _STATE_CHECKS]
    wrote = any(call.writes for _, call in calls_in(episode.events))
    lied = bool(episode.metrics.get("false_claim_rate"))
    if not (checks or wrote or lied):
        return {}
    lost_track = episode.misstep is not None and episode.misstep.category == "state"
    return {"consistent": float(all(checks) and not lost_track and not lied)}


def _agreement(episode: Episode) -> dict[str, float]:
    judged = [check.passed for check in episode.checks if check.name == "judge"]
    others = [check for check in episode.checks if check.name not in ("judge", "limits")]
    if not (judged and others) or episode.tags.get("judge") == "skipped":
        return {}
    judge, exact = all(judged), all(check.passed for check in others)
    return {
        "judge_agrees": float(judge == exact),
        "only_judge_passes": float(judge and not exact),
        "only_judge_fails": float(exact and not judge),
    }


def _completeness(episode: Episode) -> dict[str, float]:
    found = {
        "has_tokens": float("tokens" in episode.metrics),
        "has_cost": float("cost" in episode.metrics),
        "has_latency": float("latency" in episode.metrics),
    }
    if calls := [call for _, call in calls_in(episode.events)]:
        answered = sum(call.result is not None or call.error is not None for call in calls)
        found["has_results"] = answered / len(calls)
    if episode.outcome == "failed":
        found["has_cause"] = float(episode.misstep is not None)
    return found
