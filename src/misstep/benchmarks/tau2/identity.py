"""Who the user is: whom a scenario names, whose record a call is on, and when the agent knew."""

import re
from collections.abc import Iterator, Sequence

from misstep.benchmarks.tau2.policies import Policy
from misstep.benchmarks.tau2.world import PreparedTask
from misstep.core.records import Call, Event, Message
from misstep.core.state import Snapshot
from misstep.core.task import CallStep
from misstep.core.values import Json, JsonObject


def scenario_customers(prepared: PreparedTask, policy: Policy) -> list[Json]:
    """Return the customers whom the scenario names. In telecom it gives a phone number."""
    if policy.customers == "users":
        return prepared.customers
    text = prepared.scenario
    return [c for c in prepared.start[policy.customers].values() if _phone_in(text, c, prepared)]


def _phone_in(text: str, customer: Json, prepared: PreparedTask) -> str | None:
    lines = (prepared.start["lines"].get(line, {}) for line in customer["line_ids"])
    numbers = (each.get("phone_number") for each in (customer, *lines))
    return next((number for number in numbers if number and number in text), None)


def look_up_step(prepared: PreparedTask, policy: Policy) -> CallStep | None:
    """Return the call that identifies the user by what their request says; None if none is due."""
    if not (policy.look_ups and (customers := scenario_customers(prepared, policy))):
        return None
    customer = customers[0]
    said = (prepared.solo and prepared.record.ticket) or prepared.record.user_scenario.request
    if "line_ids" in customer:
        number = _phone_in(said, customer, prepared)
        return CallStep("get_customer_by_phone", {"phone_number": number}) if number else None
    if customer["email"] in said.lower():
        return CallStep("find_user_id_by_email", {"email": customer["email"]})
    zip_code = customer["address"]["zip"]
    return CallStep("find_user_id_by_name_zip", {**customer["name"], "zip": zip_code})


def owners(args: JsonObject, policy: Policy, state: Snapshot) -> Iterator[str]:
    """Yield the customers whom the arguments name, or whose records they name."""
    for name, table in {policy.customer_id: policy.customers, **policy.records}.items():
        key = args.get(name)
        if isinstance(key, str) and (owner := state[table].get(key, {}).get(policy.customer_id)):
            yield owner


def identification(
    events: Sequence[Event], policy: Policy, prepared: PreparedTask
) -> tuple[int, str] | None:
    """Return the event at which the user was first identified, and as whom."""
    for index, event in enumerate(events):
        if isinstance(event, Call) and policy.look_ups:
            found = _customer_found(event, policy)
        elif isinstance(event, Message) and event.actor == "user" and not policy.look_ups:
            found = _id_given(event.text, policy, prepared)
        else:
            continue
        if found:
            return index, found
    return None


def _customer_found(call: Call, policy: Policy) -> str | None:
    is_general = call.tool == "get_details_by_id" and str(call.args.get("id")).startswith("C")
    if call.actor != "agent" or not (is_general or call.tool in policy.look_ups):
        return None
    found = call.value[0] if isinstance(call.value, list) and call.value else call.value
    found = found.get(policy.customer_id) if isinstance(found, dict) else found
    return found if isinstance(found, str) else None


def _id_given(text: str, policy: Policy, prepared: PreparedTask) -> str | None:
    words = re.findall(r"\w+", text.lower().replace("\\", "")) if "_" in text else []
    if written := [word for word in words if word in prepared.start[policy.customers]]:
        return str(written[0])
    if not re.search(r"\d", text):
        return None
    spoken = re.findall(r"\b\w+_\d+", prepared.scenario)  # as in "Mia Li 3668"
    known = (name for name in spoken if name in prepared.start[policy.customers])
    return next((name for name in known if holds(text, name)), None)


def holds(text: str, value: Json) -> bool:
    """Return whether a text has an id or a number, whatever its case, spaces and punctuation."""
    return str(value) in text or _bare(str(value)) in _bare(text)


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())
