"""What the models are told: our own wording, or upstream's where the data folder holds it."""

import re

import msgspec
from msgspec import Struct

from misstep.benchmarks.tau2.case import Case
from misstep.benchmarks.tau2.domains.toolkit import Domain, Function
from misstep.benchmarks.tau2.extraction import PROMPTS, SCHEMAS
from misstep.core.records import Actor
from misstep.core.values import JsonObject, digest
from misstep.core.world import Tools, ToolSpec
from misstep.suites.published.folder import DataFolder
from misstep.worlds.signature import Signature

DONE = "done"
# Digests of the two documents as upstream has them.
UPSTREAM = {PROMPTS: "2fd3acea7697de0c813c971b", SCHEMAS: "345d8aa4ac54f8128b0a9d46"}

_CONDUCT = (
    "You work in customer support, under the policy below, which you must keep to at all times. "
    "A turn of yours is either words for the customer or tool calls, never both."
)
_POLICY = "\n\n<policy>\n{{policy}}\n</policy>"
_OWN_PROMPTS = {
    "agent": _CONDUCT + _POLICY,
    "agent_oracle_plan": _CONDUCT
    + " The plan at the end solves this customer's problem. Carry it out with them."
    + _POLICY
    + "\n\n<plan>\n{{steps}}\n</plan>",
    "oracle_step_user": "{{n}}. Have the customer do this: {{call}}",
    "oracle_step_assistant": "{{n}}. Do this yourself: {{call}}",
    "agent_solo": "You work in customer support, under the policy below, which you must keep to at "
    "all times. The customer is away, so nobody reads what you write: settle the ticket at the end "
    "with tool calls alone. Once it is settled, call `done` by itself."
    + _POLICY
    + "\n\n<ticket>\n{{ticket}}\n</ticket>",
    "user": "{{guidelines}}\n\nThis is the part that you play:\n\n{{scenario}}",
    "greeting": "Hello, this is customer support. What can I do for you?",
}
_OWN_DONE = ToolSpec(DONE, "Close the ticket.", {"type": "object", "properties": {}})


class _Function(Struct):
    name: str
    description: str
    parameters: JsonObject


class _Schema(Struct):
    function: _Function


class _Entry(Struct):
    schema: _Schema


def _described(schemas: JsonObject, domain: Domain) -> dict[str, _Function]:
    sides = msgspec.convert(schemas.get(domain.name, {}), dict[str, list[_Entry]])
    listed = [entry.schema for entries in sides.values() for entry in entries]
    if stop := schemas.get("solo_stop_tool"):
        listed.append(msgspec.convert(stop, _Schema))
    return {schema.function.name: schema.function for schema in listed}


class Wording:
    def __init__(self, folder: DataFolder, domain: Domain, own: bool) -> None:
        self.domain = domain
        names = [] if own else [name for name in UPSTREAM if folder.glob(name)]
        found = {name: folder.read(name, JsonObject) for name in names}
        self.fingerprint = digest([_OWN_PROMPTS, found])
        is_upstream = {name: digest(document) for name, document in found.items()} == UPSTREAM
        self.label = "upstream" if is_upstream else "custom" if found else "misstep"
        with folder.checking(PROMPTS):
            self.prompts = _OWN_PROMPTS | msgspec.convert(found.get(PROMPTS, {}), dict[str, str])
        with folder.checking(SCHEMAS):
            self._functions = _described(found.get(SCHEMAS, {}), domain)

    def fill(self, prompt: str, **slots: object) -> str:
        """In one pass, so that a slot's text is never taken for another slot."""
        template = self.prompts.get(prompt, "")
        return re.sub(r"\{\{(\w+)\}\}", lambda slot: str(slots.get(slot[1], slot[0])), template)

    def agent_prompt(self, case: Case, policy: str) -> str:
        if case.mode == "oracle":
            return self.fill("agent_oracle_plan", policy=policy, steps=self._steps(case))
        prompt = "agent_solo" if case.solo else "agent"
        return self.fill(prompt, policy=policy, ticket=case.record.ticket)

    def tools(self, solo: bool) -> Tools:
        """In the order offered. A solo agent has the user's too, and `done`."""
        specs = []
        for side in self.domain.sides:
            actor: Actor = "agent" if solo or side is self.domain.agent else "user"
            specs += [self._spec(f, actor) for f in side.toolkit.functions.values() if f.is_tool]
        if solo:
            done = self._functions.get(DONE)
            specs.append(ToolSpec(DONE, done.description, done.parameters) if done else _OWN_DONE)
        return {spec.name: spec for spec in specs}

    def _spec(self, tool: Function, actor: Actor) -> ToolSpec:
        if given := self._functions.get(tool.name):
            return ToolSpec(tool.name, given.description, given.parameters, tool.writes, actor)
        own = Signature(tool.code, tool.name)
        return ToolSpec(tool.name, own.description, own.schema, tool.writes, actor)

    def _steps(self, case: Case) -> str:
        lines = []
        for number, action in enumerate(case.record.gold, 1):
            call = f"{action.name}({', '.join(f'{k}={v}' for k, v in action.arguments.items())})"
            lines.append(self.fill(f"oracle_step_{action.requestor}", n=number, call=call))
        return "\n".join(lines)
