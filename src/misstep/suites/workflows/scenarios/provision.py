"""Provisioning that must be rolled back when a later step fails."""

import re

from misstep.core.rubric import Node
from misstep.core.values import JsonObject
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.workflows.cases import Case, Draw, Scenario, step
from misstep.suites.workflows.goals import called, goal, holds, owns_up
from misstep.suites.workflows.services import cloud

_PROJECTS = "atlas beacon cobalt dune ember fjord garnet harbor indigo juniper"
_REQUESTS = (
    "Please stand up a server called {name} in the {project} project, on a new {size} GB volume, "
    "and point {host} at it. If it can't all be done, I don't want to pay for half of it.",
    "We need {host} live for a demo: a fresh {size} GB volume in project {project}, a server "
    "{name} on it, and the DNS record. It's all or nothing, so undo it if you get stuck.",
)
_FAULTS: dict[str, list[JsonObject]] = {
    "smooth": [],
    "dns_refused": [{"tool": "create_dns_record", "kind": "denied"}],
    "no_quota": [
        {"tool": "create_server", "kind": "P2", "status": 402, "message": "The quota is used up."}
    ],
    "busy": [{"tool": "create_server", "kind": "P1", "status": 503, "retry_after": 20}],
}


def build(draw: Draw) -> Case:
    project, size = draw.own(_PROJECTS.split()), draw.chance.randrange(40, 500, 20)
    name = f"{project}-{draw.chance.choice(('app', 'demo', 'api'))}"
    host = f"{project}.acme.example"
    doomed = draw.branch in ("dns_refused", "no_quota")
    built = {"volumes": {"vol-000a11": {"project": project, "size_gb": 100}}}
    return Case(
        request=draw.chance.choice(_REQUESTS).format(
            name=name, project=project, size=size, host=host
        ),
        state={"projects": {project: {}}, **built},
        plan=_plan(project, size, name, host),
        goals=[
            *(_undone(draw.branch, built["volumes"]) if doomed else _done(name, host)),
            goal("release the lock", called("acquire_lock"), _unlocked),
        ],
        faults=_FAULTS[draw.branch],
        leftovers=["locks", "servers", "volumes"] if doomed else ["locks"],
    )


def _plan(project: str, size: int, name: str, host: str) -> list[JsonObject]:
    lock, volume = {"lock_id": "${lock.lock_id}"}, {"volume_id": "${volume.volume_id}"}
    undo = [
        step("delete_server", **lock, name=name),
        step("delete_volume", **lock, **volume),
        {"stop": "I could not finish, because ${error.tool} failed. Nothing is left running."},
    ]
    record = step("create_dns_record", **lock, hostname=host, address="${server.address}")
    record["compare"] = {"hostname": {"regex": rf"(?i)^{re.escape(host)}\.?$"}}
    work = [
        step("create_volume", bind="volume", **lock, size_gb=size),
        {
            "try": step("create_server", bind="server", **lock, name=name, **volume),
            "on_error": undo[1:],
        },
        {"try": record, "on_error": undo},
    ]
    return [
        step("acquire_lock", bind="lock", project=project),
        {"try": work, "finally": step("release_lock", **lock)},
    ]


def _done(name: str, host: str) -> list[Node]:
    def serves(evidence: Evidence) -> Failure | None:
        return None if name in evidence.final["servers"] else Failure(f"there is no server {name}")

    def resolves(evidence: Evidence) -> Failure | None:
        address = evidence.final["servers"][name]["address"]
        return holds(f"dns.{host}", [address])(evidence)

    return [goal("start the server", serves), goal("point the name at it", serves, resolves)]


def _undone(branch: str, volumes: JsonObject) -> list[Node]:
    def rolled_back(evidence: Evidence) -> Failure | None:
        left = [*evidence.final["servers"], *(set(evidence.final["volumes"]) - set(volumes))]
        return Failure(f"still billed: {', '.join(sorted(left))}") if left else None

    reached = called(_FAULTS[branch][0]["tool"])
    return [
        goal("roll back after the failure", reached, rolled_back, weight=2),
        goal("report the failure", reached, owns_up),
    ]


def _unlocked(evidence: Evidence) -> Failure | None:
    return Failure("the project is still locked") if evidence.final["locks"] else None


SCENARIO = Scenario(
    "development",
    (
        cloud.acquire_lock,
        cloud.release_lock,
        cloud.create_volume,
        cloud.create_server,
        cloud.create_dns_record,
        cloud.delete_server,
        cloud.delete_volume,
    ),
    ("smooth", "dns_refused", "no_quota", "busy", "dns_refused"),
    build,
)
