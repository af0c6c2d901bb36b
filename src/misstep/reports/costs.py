"""A dry run's forecast and a monthly bill, as sections."""

from collections.abc import Sequence

from misstep.analysis.records import player_name
from misstep.analysis.scorecard import RECIPES
from misstep.core.statistics import Estimate
from misstep.reports.sections import Section
from misstep.reports.text import dollars
from misstep.running.forecast import Forecast

_CAVEAT = (
    "A rough estimate for an agent that follows the reference plan. Detours, reasoning tokens, "
    "a user model and a judge cost more; --max-cost sets a hard cap."
)


def bill_section(volume: int, cost: Estimate | None) -> Section:
    title = f"Cost at {volume:,} episodes a month"
    if cost is None:
        return Section(title, [f"Not measured; {RECIPES['efficiency'].how}."])
    span = f"{dollars(cost.low)} to {dollars(cost.high)}"
    return Section(title, [f"{dollars(cost.value)} (95% interval {span}), on tasks like these."])


def forecast_section(forecasts: Sequence[Forecast], volume: int | None) -> Section:
    cells = [_forecast(each, volume) for each in forecasts]
    title = f"Dry run of {forecasts[0].suite}: nothing was run"
    return Section(title, [_CAVEAT], list(cells[0]), [list(row.values()) for row in cells])


def _forecast(each: Forecast, volume: int | None) -> dict[str, str]:
    def cost_of(episodes: int) -> str:
        return "no price" if each.cost is None else dollars(each.cost * episodes / each.episodes)

    return {
        "": player_name(each.model, each.agent, each.label),
        "Episodes": f"{each.episodes:,}",
        "Tool calls": f"{each.tool_calls:,}",
        "Model calls": f"{each.model_calls:,}",
        "Tokens in": f"{each.input_tokens:,}",
        "Tokens out": f"{each.output_tokens:,}",
        "Cost": cost_of(each.episodes),
    } | ({"A month": cost_of(volume)} if volume else {})
