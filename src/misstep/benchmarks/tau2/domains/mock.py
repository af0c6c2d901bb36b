"""The mock domain: a to-do list, for trying a set-up."""

from typing import Literal

from misstep.benchmarks.tau2.domains import toolkit
from misstep.benchmarks.tau2.domains.toolkit import (
    DomainRecord,
    DomainSide,
    Tau2Domain,
    Toolkit,
    look_up,
)
from misstep.core.state import State
from misstep.core.values import Json


class _MockTask(DomainRecord, title="Task"):
    task_id: str
    title: str
    description: str | None = None
    status: Literal["pending", "completed"]


class _MockUser(DomainRecord):
    user_id: str
    name: str
    tasks: list[str]


class _Notification(DomainRecord, title="Notification"):
    notification_id: str
    message: str
    status: Literal["unread", "read"] = "unread"
    task_id: str | None = None


class _MockDB(DomainRecord, title="MockDB"):
    tasks: dict[str, _MockTask]
    users: dict[str, _MockUser]


class _MockUserDB(DomainRecord, title="MockUserDB"):
    notifications: dict[str, _Notification] = {}


agent, user = Toolkit("MockTools"), Toolkit("MockUserTools")


def _row(db: State, kind: str, key: Json) -> Json:
    return look_up(db[f"{kind.lower()}s"], key, f"{kind} {key} not found")


@agent.add("write")
def create_task(db: State, user_id: str, title: str, description: str | None = None) -> Json:
    """Add a pending task to a user's list."""
    owner, task_id = _row(db, "User", user_id), f"task_{len(db['tasks']) + 1}"
    fields = {"task_id": task_id, "title": title, "description": description, "status": "pending"}
    task = db["tasks"][task_id] = _MockTask.parse(fields)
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
    db["notifications"][notification_id] = _Notification.parse(fields)


@user.add("assertion")
def assert_notification_status(db: State, notification_id: str, expected_status: str) -> Json:
    return _row(db, "Notification", notification_id)["status"] == expected_status


DOMAIN = Tau2Domain(
    "mock",
    DomainSide(agent, "db.json", _MockDB, ("tasks", "users")),
    DomainSide(user, "user_db.json", _MockUserDB, ("notifications",)),
)
