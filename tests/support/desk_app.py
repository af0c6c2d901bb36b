"""A lending desk with its own tools, its own loop and a SQLite file, on the standard library alone.

Tests copy it beside a suite, and switch its habits on with the words in DESK_HABITS.
"""

import asyncio
import json
import os
import sqlite3
import time
import urllib.request
from contextlib import closing, suppress

HABITS = os.environ.get("DESK_HABITS", "").split()
URL, DATABASE = os.environ["OPENAI_BASE_URL"], os.environ["DESK_DB"]


def query(sql, *values):
    with closing(sqlite3.connect(DATABASE, timeout=10)) as db, db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(sql, values)]


def complete(model, messages, tools=(), **more):
    entries = [
        {"type": "function", "function": {"name": name, "parameters": _schema(name)}}
        for name in tools
    ]
    body = {"model": model, "messages": messages, **({"tools": entries} if tools else {}), **more}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{URL}/chat/completions", json.dumps(body).encode(), headers)
    if "impatient" in HABITS:
        HABITS.remove("impatient")
        with suppress(TimeoutError):
            return _message(request, timeout=3)
    return _message(request)


def _message(request, timeout=None):
    with urllib.request.urlopen(request, timeout=timeout) as response:
        return json.load(response)["choices"][0]["message"]


def _schema(name):
    code = getattr(Desk, name).__code__
    names = code.co_varnames[1 : code.co_argcount]
    typed = {n: {"type": "integer" if n == "amount" else "string"} for n in names}
    properties = typed if "typed" in HABITS else {n: {} for n in names}
    return {"type": "object", "properties": properties, "required": list(names)}


FRONT = ("sign_in", "get_book", "lend", "withdraw", "ask_archive", "transfer_to_fines", "misbehave")
FRONT += ("final_result",)
if "typed" in HABITS:  # Misstep is to call every tool
    FRONT = tuple(name for name in FRONT if name != "misbehave")
FINES, ARCHIVE = ("get_book", "charge"), ("shelve",)


class Desk:
    def __init__(self, ctx):
        self.ctx, self.member, self.agent = ctx, None, ("front", FRONT)

    async def sign_in(self, name):
        self.member = name
        if "sessions" in HABITS:
            query("INSERT INTO log (said) VALUES (?)", name)
        if "forks" in HABITS and os.fork() == 0:
            time.sleep(1000)
        return {"member": name}

    async def get_book(self, book):
        return query("SELECT * FROM books WHERE id = ?", book)[0]

    async def lend(self, book):
        if not self.member or "broken" in HABITS:
            raise PermissionError("sign in first")
        query("UPDATE books SET lent_to = ? WHERE id = ?", self.member, book)
        return "Lent."

    async def withdraw(self, book):
        if "approval" in HABITS:
            await self.ctx.say(f"Shall I withdraw {book}?")
        query("DELETE FROM books WHERE id = ?", book)
        return "Withdrawn."

    async def charge(self, amount):
        sql = "INSERT INTO fines (member, amount) VALUES (?, ?) RETURNING id"
        return query(sql, self.member, amount)[0]

    async def shelve(self, book):
        query("UPDATE books SET shelf = 'archive' WHERE id = ?", book)
        return "Shelved."

    async def ask_archive(self, request):
        return await Desk(self.ctx).answer([{"role": "user", "content": request}], ARCHIVE)

    async def transfer_to_fines(self):
        self.agent = ("fines", FINES)
        return "Fines has taken over."

    async def final_result(self, text):
        """The model's structured answer, which ends the turn and is never run."""

    async def misbehave(self, how):
        if how == "exit":
            os._exit(3)
        time.sleep(1000)

    async def run_tool(self, call):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        try:
            result = await getattr(self, name)(**json.loads(arguments))
        except Exception as error:
            result = f"Error: {error}"
        text = result if isinstance(result, str) else json.dumps(result)
        return {"role": "tool", "tool_call_id": call["id"], "content": text}

    async def answer(self, messages, own_tools=None):
        for _ in range(int(os.environ.get("DESK_TURNS", 20))):
            model, tools = ("archive", own_tools) if own_tools else self.agent
            system = [{"role": "system", "content": f"You are {model}."}]
            reply = await asyncio.to_thread(complete, model, system + messages, tools)
            messages.append(reply)
            if not reply.get("tool_calls"):
                return reply["content"]
            if (first := reply["tool_calls"][0]["function"])["name"] == "final_result":
                return json.loads(first["arguments"])["text"]
            messages += await asyncio.gather(*map(self.run_tool, reply["tool_calls"]))
        raise RuntimeError("too many turns")


def is_on_topic(text):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "check", "schema": schema}}
    reply = complete("guard", [{"role": "user", "content": text}], response_format=wanted)
    return json.loads(reply["content"])["ok"]


async def agent(ctx):
    desk, messages, text = Desk(ctx), [], ctx.prompt
    if "offline" in HABITS:
        return "Hello."
    if "guard" in HABITS and not is_on_topic(text):
        return "I only lend books."
    while text is not None:
        messages.append({"role": "user", "content": text})
        words = await desk.answer(messages)
        if "log" in HABITS:
            query("INSERT INTO log (said) VALUES (?)", words)
        if "code" in HABITS and words.startswith("UPDATE"):
            query(words)
        text = await ctx.say(words)
    return None
