"""Numbers and outside text, made fit to show."""

from misstep.analysis.amounts import is_amount
from misstep.core.records import NO_FAULT, Episode
from misstep.core.statistics import Estimate
from misstep.core.tasks import Ticket
from misstep.core.values import inert


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def figure(name: str, value: float, is_rate: bool) -> str:
    if is_rate:
        return f"{value:.1%}"
    if name == "cost":
        return f"${value:.4f}"
    if name == "latency":
        return f"{value * 1000:.1f} ms" if value < 0.1 else f"{value:.2f} s"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def value_and_interval(name: str, estimate: Estimate) -> tuple[str, str]:
    is_rate = not is_amount(name) and estimate.low >= -1 and estimate.high <= 1
    value, low, high = (
        figure(name, x, is_rate) for x in (estimate.value, estimate.low, estimate.high)
    )
    if low == high:  # rounding must not make it look certain
        low, high = (
            f"{x * 100:.5g}%" if is_rate else f"{x:.5g}" for x in (estimate.low, estimate.high)
        )
    return value, f"{low} to {high}"


def episode_label(episode: Episode | Ticket) -> str:
    trial = f" (trial {episode.trial})" if episode.trial else ""
    faults = f" under {episode.faults}" if episode.faults != NO_FAULT else ""
    return one_line(f"{episode.task}{trial}{faults}")


def with_interval(name: str, estimate: Estimate) -> str:
    return "{} ({})".format(*value_and_interval(name, estimate))


def dollars(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def failure_reason(episode: Episode) -> str:
    """Why it did not pass."""
    if episode.outcome == "errored":
        return episode.error or episode.stop
    if episode.misstep:
        return episode.misstep.reason
    reasons = (check.reason for check in episode.checks if not check.passed)
    return next(reasons, str(episode.details.get("ungraded") or ""))
