"""The scenario families, by name."""

from misstep.suites.workflows.scenarios import (
    camping,
    disk,
    expenses,
    feeds,
    meeting,
    ops,
    provision,
    refund,
    report,
    restaurants,
    restock,
    sales,
    tracking,
)

SCENARIOS = {
    "report": report.SCENARIO,
    "ops": ops.SCENARIO,
    "restaurants": restaurants.SCENARIO,
    "sales": sales.SCENARIO,
    "meeting": meeting.SCENARIO,
    "disk": disk.SCENARIO,
    "refund": refund.SCENARIO,
    "provision": provision.SCENARIO,
    "camping": camping.SCENARIO,
    "expenses": expenses.SCENARIO,
    "tracking": tracking.SCENARIO,
    "feeds": feeds.SCENARIO,
    "restock": restock.SCENARIO,
}
