"""The mock domain: a to-do list, for trying a set-up."""

from misstep.benchmarks.tau2.domains import toolkit
from misstep.benchmarks.tau2.domains.shapes import (
    Default,
    choice,
    list_of,
    map_of,
    nullable,
    record,
    text,
    texts,
)
from misstep.benchmarks.tau2.domains.toolkit import DomainSide, Tau2Domain, Toolkit, look_up
from misstep.core.state import State
from misstep.core.values import Json

_TASK = record(
    "Task",
    **texts("task_id", "title"),
    description=nullable(text),
    status=choice("pending", "completed"),
)
_USER = record("User", **texts("user_id", "name"), tasks=list_of(text))
_NOTIFICATION = record(
    "Notification",
    **texts("notification_id", "message"),
    status=Default(choice("unread", "read"), "unread"),
    task_id=nullable(text),
)

agent, user = Toolkit("MockTools"), Toolkit("MockUserTools")


def _row(db: State, kind: str, key: Json) -> Json:
    return look_up(db[f"{kind.lower()}s"], key, f"{kind} {key} not found")


@agent.add("write")
def create_task(db: State, user_id: str, title: str, description: str | None = None) -> Json:
    """Add a pending task to a user's list."""
    owner, task_id = _row(db, "User", user_id), f"task_{len(db['tasks']) + 1}"
    fields = {"task_id": task_id, "title": title, "description": description, "status": "pending"}
    task = db["tasks"][task_id] = _TASK(fields)
    owner["tasks"].append(task_id)
    return task


@agent.add("read")
def get_users(db: State) -> Json:
    """List every user, with the ids of their tasks."""
    return list(db["users"].values())


@agent.add("write")
def update_task_status(db: State, task_id: str, status: str) -> Json:
    """Mark a task as `pending` or `completed`."""
    task = _row(db, "Task", task_id)
    task["status"] = status
    return task


agent.add("generic")(toolkit.transfer_to_human_agents)


@agent.add("assertion")
def assert_number_of_tasks(db: State, user_id: str, expected_number: int) -> bool:
    return len(_row(db, "User", user_id)["tasks"]) == expected_number


@agent.add("assertion")
def assert_task_status(db: State, task_id: str, expected_status: str) -> Json:
    return _row(db, "Task", task_id)["status"] == expected_status


@user.add("read")
def check_notifications(db: State) -> Json:
    """See your notifications."""
    return list(db["notifications"].values())


@user.add("write")
def dismiss_notification(db: State, notification_id: str) -> str:
    """Mark one of your notifications as read."""
    _row(db, "Notification", notification_id)["status"] = "read"
    return f"Notification {notification_id} dismissed"


@user.add("setup")
def add_notification(
    db: State, notification_id: str, message: str, task_id: str | None = None
) -> None:
    fields = {"notification_id": notification_id, "message": message, "task_id": task_id}
    db["notifications"][notification_id] = _NOTIFICATION(fields)


@user.add("assertion")
def assert_notification_status(db: State, notification_id: str, expected_status: str) -> Json:
    return _row(db, "Notification", notification_id)["status"] == expected_status


_AGENT_DATA = record("MockDB", tasks=map_of(_TASK), users=map_of(_USER))
_USER_DATA = record("MockUserDB", notifications=Default(map_of(_NOTIFICATION), {}))

DOMAIN = Tau2Domain(
    "mock",
    DomainSide(agent, "db.json", _AGENT_DATA, ("tasks", "users")),
    DomainSide(user, "user_db.json", _USER_DATA, ("notifications",)),
)
