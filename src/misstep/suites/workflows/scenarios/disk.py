"""Disk thresholds: clean above 90%, warn from 70% to 90%, and otherwise do nothing."""

from misstep.core.rubric import Node
from misstep.core.values import JsonObject
from misstep.suites.workflows.cases import Case, Draw, Scenario, each, step, when
from misstep.suites.workflows.goals import called, goal, holds
from misstep.suites.workflows.services import operations

_CLUSTERS = "web db cache queue build search batch mail proxy vault"
_REQUESTS = (
    "Please go over the disks in the {cluster} cluster. Anything above 90% needs its logs "
    "cleaned; from 70% up to 90% just raise a warning; leave the rest alone.",
    "We nearly ran out of disk on {cluster} last week. Check each host in that cluster: clean "
    "the logs where it's over 90% full, and where it's 70 to 90%, raise a warning instead.",
)


def build(draw: Draw) -> Case:
    cluster, pick = draw.own(_CLUSTERS.split()), draw.chance.randint
    levels = {
        "mixed": [pick(92, 99), pick(72, 88), pick(20, 65)],
        "boundaries": [91, 90, 70, 69],
        "two_pages": [pick(91, 99), *(pick(40, 99) for _ in range(5)), pick(70, 90)],
        "all_fine": [pick(20, 69) for _ in range(3)],
    }[draw.branch]
    draw.chance.shuffle(levels)
    percents = {f"{cluster}-{n:02}": level for n, level in enumerate(levels, 1)}
    blank = {"cluster": cluster, "cleanings": 0, "warnings": 0}
    return Case(
        request=draw.chance.choice(_REQUESTS).format(cluster=cluster),
        state={"hosts": {host: {**blank, "percent": level} for host, level in percents.items()}},
        plan=[
            step("list_hosts", bind="hosts", cluster=cluster),
            _tend("hosts.items"),
            when(
                "hosts.next_page",
                [step("list_hosts", bind="more", cluster=cluster, page=2), _tend("more.items")],
            ),
        ],
        goals=[_goal(host, level) for host, level in percents.items()],
    )


def _tend(hosts: str) -> JsonObject:
    warn = when("disk.percent >= `70`", step("raise_warning", host="${host}"))
    return each(
        hosts,
        "host",
        step("get_disk_usage", bind="disk", host="${host}"),
        when("disk.percent > `90`", step("clean_logs", host="${host}"), warn),
    )


def _goal(host: str, percent: int) -> Node:
    action = "clean" if percent > 90 else "warn about" if percent >= 70 else "leave"
    return goal(
        f"{action} {host}, at {percent}%",
        holds(f"hosts.{host}.cleanings", int(percent > 90)),
        holds(f"hosts.{host}.warnings", int(70 <= percent <= 90)),
        called("get_disk_usage", host=host),
    )


SCENARIO = Scenario(
    "operations",
    (
        operations.list_hosts,
        operations.get_disk_usage,
        operations.clean_logs,
        operations.raise_warning,
    ),
    ("mixed", "boundaries", "two_pages", "mixed", "all_fine"),
    build,
)
