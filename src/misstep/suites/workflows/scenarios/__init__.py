"""The scenario families, by name. A new one is also listed in `workflows.FamilyName`."""

from misstep.suites.workflows.scenarios import analysis, development, office, operations, personal

SCENARIOS = {
    "report": development.REPORT,
    "ops": operations.OPS,
    "restaurants": personal.RESTAURANTS,
    "sales": analysis.SALES,
    "meeting": office.MEETING,
    "disk": operations.DISK,
    "refund": office.REFUND,
    "provision": development.PROVISION,
    "camping": personal.CAMPING,
    "expenses": office.EXPENSES,
    "tracking": operations.TRACKING,
    "feeds": analysis.FEEDS,
    "restock": office.RESTOCK,
}
