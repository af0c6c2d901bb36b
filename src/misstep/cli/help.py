"""A command's `--help`, with its flags grouped by purpose."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cyclopts.help import HelpPanel
    from rich.console import Console, ConsoleOptions

MAX_UNGROUPED_FLAGS = 10

# A flag means the same in every command, so one table serves them all.
FLAG_GROUPS = {
    "Tasks": "suite cause task limit trial trials seed faults data option",
    "What to generate": "count kinds goal questions documents sandbox allow-writes",
    "Agent": "agent pool top-k max-steps time-limit",
    "Model": "model replace-model base-url api-key-env header temperature max-tokens "
    "reasoning-effort extra",
    "Simulated user": "user-model user-base-url user-api-key-env user-header user-extra",
    "Judge": "judge-model judge-base-url judge-api-key-env judge-header judge-extra",
    "Cost": "dry-run max-cost price user-price judge-price volume",
    "Execution": "concurrency workers scheduler send-keys retries request-timeout cache http port",
    "Comparison": "baseline vary early-stop strict keep-changed profile trend size",
    "Gate": "gate margin min-success min-task-success max-category max-forbidden allow-missing",
    "Output": "out label json markdown junit html all scorecard save-baseline",
    "Tables": "tables metric by csv",
}


def print_grouped(console: "Console", options: "ConsoleOptions", panel: "HelpPanel") -> None:
    """Print a panel of help. A long list of flags becomes one panel for each purpose."""
    from cyclopts.help import DefaultFormatter

    print_panel = DefaultFormatter()
    if panel.format != "parameter" or len(panel.entries) <= MAX_UNGROUPED_FLAGS:
        print_panel(console, options, panel)
        return
    left = {entry.names[0].removeprefix("--"): entry for entry in panel.entries}
    for title, flags in FLAG_GROUPS.items():
        if entries := [left.pop(flag) for flag in flags.split() if flag in left]:
            print_panel(console, options, panel.copy(title=title, entries=entries))
    if left:
        print_panel(console, options, panel.copy(title="Other", entries=[*left.values()]))
