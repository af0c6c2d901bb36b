"""A tiny retail and mock data set of our own, in τ²-bench's layout."""

import json
from pathlib import Path

ADDRESS = dict.fromkeys(("address1", "address2", "city", "country", "state", "zip"), "x")


def _variant(item_id, price):
    return {"item_id": item_id, "options": {"code": item_id}, "available": True, "price": price}


def _product(name, *variants):
    return {"name": name, "product_id": name, "variants": {v["item_id"]: v for v in variants}}


def _order(order_id):
    items = [
        {"name": name, "product_id": name, **_variant(f"{name}1", 10)} for name in ("mug", "pen")
    ]
    paid = {"transaction_type": "payment", "amount": 20, "payment_method_id": "paypal_1"}
    return {
        "order_id": order_id,
        "user_id": "ada_1",
        "address": ADDRESS,
        "items": items,
        "status": "pending",
        "fulfillments": [],
        "payment_history": [paid],
    }


RETAIL = {
    "products": {
        "mug": _product("mug", _variant("mug1", 10), _variant("mug2", 10.1)),
        "pen": _product("pen", _variant("pen1", 10), _variant("pen2", 12.2)),
    },
    "users": {
        "ada_1": {
            "user_id": "ada_1",
            "name": {"first_name": "Ada", "last_name": "Lane"},
            "address": ADDRESS,
            "email": "ada@example.com",
            "payment_methods": {"paypal_1": {"source": "paypal", "id": "paypal_1"}},
            "orders": ["#1", "#2"],
        }
    },
    "orders": {order_id: _order(order_id) for order_id in ("#1", "#2")},
}
CANCEL = {"order_id": "#1", "reason": "no longer needed"}
SWAP = {
    "order_id": "#1",
    "item_ids": ["mug1", "pen1"],
    "new_item_ids": ["mug2", "pen2"],
    "payment_method_id": "paypal_1",
}


def task(task_id, *actions, **criteria):
    gold = [{"action_id": name, "name": name, "arguments": args} for name, args in actions]
    return {
        "id": task_id,
        "user_scenario": {"instructions": f"You are ada_1. Ask to {task_id}."},
        "ticket": f"Please {task_id}.",
        "evaluation_criteria": {"actions": gold, **criteria},
    }


TASKS = {
    "cancel": task("cancel", ("cancel_pending_order", CANCEL)),
    "swap": task("swap", ("modify_pending_order_items", SWAP)),
    "refuse": task("refuse", ("get_order_details", {"order_id": "#1"})),
    "count": task("count", ("get_user_details", {"user_id": "ada_1"}), communicate_info=["2"]),
    "judged": task("judged", nl_assertions=["Polite.", "Brief."], reward_basis=["NL_ASSERTION"]),
}
MOCK = {
    "tasks": {"task_1": {"task_id": "task_1", "title": "Sweep", "status": "pending"}},
    "users": {"user_1": {"user_id": "user_1", "name": "Ada", "tasks": ["task_1"]}},
}
FINISH = {"task_id": "task_1", "status": "completed"}


def write_data(folder="own"):
    """Returns the flags that run on it."""
    retail = {"db.json": RETAIL, "tasks.json": list(TASKS.values())}
    mock = {
        "db.json": MOCK,
        "user_db.json": {},
        "tasks.json": [task("finish", ("update_task_status", FINISH))],
        "policy_solo.md": "Work alone.",
    }
    files = {f"user_simulator/simulation_guidelines{end}.md": "Act." for end in ("", "_tools")}
    for name, own in ("retail", retail), ("mock", mock):
        ids = [record["id"] for record in own["tasks.json"]]
        own = {**own, "policy.md": "Be fair.", "split_tasks.json": {"base": ids, "test": ids[:1]}}
        files |= {f"domains/{name}/{file}": content for file, content in own.items()}
    for name, content in files.items():
        path = Path(folder, "data/tau2", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return "--data", folder, "-o", "verify=off"
