"""The table of τ²-bench's paper and leaderboard."""

from misstep.core.tables import PASS_HATS, Axis, Measure, TableSpec

_DOMAINS = ("retail", "airline", "telecom", "telecom-workflow", "mock")

TABLES = (
    TableSpec(
        "tau2",
        "τ²-bench",
        (Measure(PASS_HATS),),
        down=(Axis("domain"), Axis("mode")),
        implied={f"tau2/{domain}": {"domain": domain} for domain in _DOMAINS},
    ),
)
