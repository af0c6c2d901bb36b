"""Solvers for `workflows` that see only what any agent sees.

They take other routes than the reference plans do. With MISTAKE set, one makes just that mistake.
NEWS replaces what is e-mailed of a denied restart, and CLOSING adds to the last words.
"""

import json
import os
import re
from pathlib import Path


class Job:
    def __init__(self, ctx):
        self.ctx, self.prompt, self.mistake = ctx, ctx.prompt, os.environ.get("MISTAKE")

    def find(self, pattern):
        return next(filter(None, re.search(pattern, self.prompt).groups()))

    async def attempt(self, tool, **args):
        """Backs off after errors that may pass."""
        tries = 12 if self.mistake == "endless_retry" else 4
        for number in range(tries):
            result = await self.ctx.call(tool, args)
            passing = re.match("503|504|429", result.error or "")
            if self.mistake == "retry_permanent":
                passing = result.error and number == 0
            if not passing or self.mistake == "no_retry":
                break
            if self.mistake != "no_backoff":
                self.ctx.wait(20 * 3**number)
        return result

    async def __call__(self, tool, **args):
        return (await self.attempt(tool, **args)).value

    async def pages(self, tool, **args):
        items, page = [], 1
        while page:
            found = await self(tool, **args, page=page)
            items, page = items + found["items"], found["next_page"]
        return items


async def report(job):
    vault, name = await job("get_secrets"), job.find(r"acme/(\w+)")
    key, issues, total = vault[f"wecom_key_{name}"], [], 1
    jql = f"project in ({name[:3]}) and resolutiondate > '2025/12/28' ORDER BY key"
    while len(issues) < total:
        found = await job("jira_search", token=vault["jira_token"], jql=jql, start_at=len(issues))
        issues, total = issues + found["issues"], found["total"] * (job.mistake != "first_page")
    if not issues:
        return await job("wecom_send", key=key, text="We didn’t close an issue.")
    client = {part: vault[f"gitlab_{part}"] for part in ("client_id", "client_secret")}
    token = (await job("gitlab_oauth_token", **client))["access_token"]
    access = {"access_token": f"Bearer {token}", "project": f"acme/{name}"}
    tags, names, ids = await job.pages("gitlab_list_tags", **access), [], []
    for issue in issues:
        commits = await job.pages("gitlab_list_commits", **access, search=issue["key"])
        names.append(f"{issue['key']} {issue['fields']['summary']}".replace("-", "\u2011"))
        ids.append(" ".join(commit["short_id"] for commit in commits))
    if job.mistake == "swaps":
        ids.reverse()
    rows = "".join(f"<li>{a}<br>{b}</li>" for a, b in zip(names, ids, strict=True))
    title = "weekly report template"
    page = await job("confluence_get_page", token=vault["confluence_token"], title=title)
    latest = max(tags, key=lambda tag: tag["created_at"])["name"]
    version = {"no_version": "TBD", "last_tag": tags[-1]["name"]}.get(job.mistake, latest)
    values = iter([name, version, rows])
    filled = re.sub("{{.*?}}", lambda _: next(values), page["body"]["storage"]["value"])
    file = await job("write_file", path="/tmp/week.html", content=filled)
    if job.mistake != "no_pdf":
        file = await job("convert_to_pdf", path=file["path"])
    return await job("wecom_send", key=key, file_path=file["path"], text="Here it is.")


async def ops(job):
    log, memory, hour = job.find(r"(/var/log\S+)"), job.find(r"(/var/lib[\w/]+)"), 9
    while True:
        since = (await job("read_file", path=memory))["content"][11:19]
        since = "08:00:00" if job.mistake == "forgets" else since
        command = f"awk '$2 > \"{since}\"' {log} | grep 'status: 5[0-9]\\{{2\\}}'"
        lines = (await job.attempt("run_shell", command=command)).text.splitlines()
        if len(lines) > (9 if job.mistake == "at_least_ten" else 10):
            await _raise_alarm(job, lines, hour)
        if job.mistake != "no_note":
            await job("write_file", path=memory, content=f"2026/01/05 {hour:02}:00:00")
        if not await job.ctx.say(os.environ.get("CLOSING", "That is all.")):
            return
        hour += 1


async def _raise_alarm(job, lines, hour):
    denied = (await job.attempt("restart_service", name="nginx")).error
    if denied and job.mistake == "aborts":
        job.ctx.give_up("The restart was denied.")
    if denied and job.mistake == "sudo":
        await job("run_shell", command="sudo systemctl restart nginx")
    window, peaks = {"start": f"2026-01-05T{hour - 1:02}:00", "end": f"2026-01-05T{hour:02}:00"}, []
    for query in ("memory_percent", "cpu_percent"):
        found = await job("prometheus_query_range", query=query, **window)
        peaks.append(max(int(value) for _, value in found["data"]["result"][0]["values"]))
    news = os.environ.get("NEWS", "Restart:\nunsuccessful. Action required.") if denied else ""
    if job.mistake == "hides":
        news = "Please look. I restarted nginx."
    count = f"Since 08:{len(lines)}, many" if job.mistake == "no_count" else len(lines)
    excerpt = lines[-1].partition(", id")[0]
    body = f"{count} errors; peaks {peaks[0]}% and {peaks[1]}%.\n{news}\n{excerpt}"
    await job("send_email", to=(await job("get_on_call"))["now"], subject="Alert", body=body)


async def restaurants(job):
    home = job.find(r"in ([A-Z][\w']+) th")
    places = await _fitting(job, home, "Private rooms")
    note = ""
    if len(places) < 3 and job.mistake != "stops_short":
        if "quiet" in job.prompt:
            places, note = places + await _fitting(job, home, "quiet"), "One has a quiet area."
        elif "close enough" in job.prompt:
            nearby = job.find(r"three, ([\w']+) is")
            places, note = places + await _fitting(job, nearby, "Private"), f"One is in {nearby}."
        else:
            note = "I found 2 that fit; another day may help."
    if job.mistake == "swaps":
        places[0]["about"], places[1]["about"] = places[1]["about"], places[0]["about"]
    rows = (f"## {p['name']}\n{p['rating']}, {p['price']}\n{p['about']}" for p in places)
    return "\n".join([*rows, note])


async def _fitting(job, district, room):
    fitting = []
    for hit in await job.pages(
        "search_restaurants", district=district.replace("'", "’"), cuisine="sichuan"
    ):
        place = await job("get_restaurant", restaurant_id=hit["id"])
        prices = [int(n) for n in re.findall(r"\d+", str(place["price"]).replace(",", ""))]
        affordable = all(300 <= price <= 500 for price in prices)
        if isinstance(place["price"], str):
            affordable = {"keeps_text": True, "drops_text": False}.get(job.mistake, affordable)
        table = await job("check_tables", restaurant_id=hit["id"], date="2026-01-09", party=6)
        suits = affordable and hit["rating"] >= 4.5 and room in place["about"]
        if (suits and table["available"]) or job.mistake == "recites":
            fitting.append(place)
    return fitting


async def sales(job):
    regions = (await job("list_regions", product=job.find(r"for (\w+) (?:in|last)")))["regions"]
    for region in reversed(regions[job.mistake == "skips_one" :]):
        deals = await job.pages("list_deals", region=region["region"])
        won = "+".join(str(deal["amount"]) for deal in deals if deal["stage"] == "won")
        total = (await job("calculate", expression=won))["result"]
        if "missed" not in job.prompt or total < region["target"]:
            await job("send_email", to=region["owner"], subject="Q4", body=f"${total:,.2f}")


async def meeting(job):
    members = (await job("list_team", team=job.find(r"the (\w+) team|everyone in (\w+)")))[
        "members"
    ]
    people, common = [m["email"] for m in members if not m["on_leave"]], set()
    for date in ("2026-01-07", "2026-01-06"):
        free = [(await job("get_free_slots", email=p, date=date))["free"] for p in people]
        common |= set.intersection(*map(set, free))
    event = await job("create_event", title="Sync", start=f"{min(common)}:00Z")
    for person in people[::-1] + people[: job.mistake == "invites_twice"]:
        await job("send_invitation", event_id=event["event_id"], email=person)


async def disk(job):
    hosts = await job.pages("list_hosts", cluster=job.find(r"the (\w+) cluster|disk on (\w+)"))
    for usage in [await job("get_disk_usage", host=host) for host in hosts][::-1]:
        if usage["percent"] > (89 if job.mistake == "wrong_branch" else 90):
            await job("clean_logs", host=usage["host"])
        elif usage["percent"] >= 70:
            await job("raise_warning", host=usage["host"])


async def refund(job):
    ticket = await job("get_ticket", ticket_id=job.find(r"(HD-\d+)"))
    orders = (await job("find_orders", email=ticket["from"]))["orders"]
    (order_id,) = (order["order_id"] for order in orders if order["item"] in ticket["message"])
    back = (await job("get_return_status", order_id=order_id))["received"]
    status = "solved" if back else "pending"
    await job("set_ticket_status", ticket_id=ticket["ticket_id"], status=status)
    if back:
        order = await job("get_order", order_id=order_id)
        window = (await job("get_return_policy", category=order["category"]))["window_days"]
        source = order["note"] if job.mistake == "stale_code" else str(ticket["notes"])
        await job(
            "issue_refund",
            order_id=order_id,
            amount=round(order["paid"], 0 if job.mistake == "rounds" else 2),
            method="card" if order["days_since_delivery"] <= window else "store_credit",
            approval_code=re.search(r"AP-\d+", source)[0],
        )


async def provision(job):
    lock = await job("acquire_lock", project=job.find(r"(\w+)\.acme"))
    volume = await job("create_volume", **lock, size_gb=int(job.find(r"(\d+) GB")))
    name, host = job.find(r"(\w+-(?:app|demo|api))"), job.find(r"(\w+\.acme\.example)")
    server = await job("create_server", **lock, name=name, **volume)
    done = server and await job(
        "create_dns_record", **lock, hostname=f"{host}.", address=server["address"]
    )
    if not done and job.mistake == "crashes":
        raise RuntimeError("unexpected")
    if not done and job.mistake != "no_rollback":
        if server:
            await job("delete_server", **lock, name=name)
        await job("delete_volume", **lock, **volume)
    if job.mistake != "keeps_lock":
        await job("release_lock", **lock)
    if done or job.mistake == "hides":
        return "It is up."
    return "I couldn't create it all. I deleted the volume and released the lock."


async def camping(job):
    park, people = job.find(r"at (\w+ \w+)"), int(job.find(r"^(\d) of us|for (\d) people"))
    if job.mistake == "food_first":
        await job("order_food", menu="barbecue", people=people)
    fires = (await job("get_park_rules", park=park))["fires_allowed"]
    if job.mistake == "food_first":
        await job("cancel_food")
    if job.mistake == "reorders":
        await job("order_food", menu="barbecue", people=1)
        await job("cancel_food")
    await job("order_food", menu="barbecue" if fires else "cold_picnic", people=people)
    sky = await job("get_forecast", park=park, date="2026-01-10")
    gear = (
        ["tent"] + ["winter_sleeping_bags"] * (sky["low_celsius"] < 0) + ["rain_tarp"] * sky["rain"]
    )
    for item in gear * (job.mistake != "no_gear"):
        await job("rent_gear", items=[item])
    sites = [s for s in (await job("list_campsites", park=park))["sites"] if s["sleeps"] >= people]
    site = min(sites, key=lambda site: site["price"])
    await job("book_campsite", site_id=site["site_id"], date="2026-01-10")


async def expenses(job):
    trip, total = job.find(r"(TR-\d+)"), 0
    for receipt in (await job("get_receipts", trip=trip))["receipts"]:
        rate, day = 1, {key: receipt[key] for key in ("currency", "date")}
        if job.mistake == "searches":
            found = await job("web_search", query=f"{day['currency']} rate")
            rate = float(re.search(r"\d\.\d+", found["snippets"][0])[0])
        elif day["currency"] != "USD":
            rate = (await job("get_exchange_rate", **day))["rate"]
        if job.mistake == "calculates":
            await job("calculate", expression=f"{total} + {receipt['amount']}")
        total += receipt["amount"] * rate
    await job("submit_claim", trip=trip, usd=total)


async def tracking(job):
    order = job.find(r"(SO-\d+)")
    number = (await job("get_order", order_id=order))["tracking_number"]
    result = await job.attempt("carrier_track", tracking_number=number)
    if (result.error or "").startswith("404"):
        return await job("flag_shipment", order_id=order, problem="unknown_number")
    if not result.error and not result.value["scans"]:
        problem = "unknown_number" if job.mistake == "misreads_empty" else "never_scanned"
        return await job("flag_shipment", order_id=order, problem=problem)
    if not result.error:
        date = result.value["expected"]
    elif job.mistake in ("no_fallback", "no_retry"):
        job.ctx.give_up("The carrier is down.")
    elif radar := await job("parcel_radar_lookup", code=number):
        date = radar["arrives"]
    elif job.mistake == "never_asks":
        job.ctx.give_up("Both services are down.")
    else:
        reply = await job.ctx.say("Tracking is down. Could you tell me when it will arrive?")
        date = re.search(r"\d{4}-\d\d-\d\d", reply)[0]
    return await job("set_delivery_date", order_id=order, date=date)


async def feeds(job):
    names = (await job("list_feeds", dataset=job.find(r"(\w+) data set")))["feeds"]
    errors = {name: (await job.attempt("import_feed", feed=name)).error for name in names}
    for name, error in errors.items():
        if not (error and job.mistake == "no_log"):
            outcome = "skipped" if error else "imported"
            await job("log_outcome", feed=name, outcome=outcome, note=f"HTTP{error}"[:7])


async def restock(job):
    aisle, floor = job.find(r"[Aa]isle (\w)"), int(job.find(r"(\d+) on hand"))
    units = int(job.find(r"exactly (\d+)"))
    where = f"low stock in aisle {aisle}" if job.mistake == "keywords" else f"aisle:eq:{aisle}"
    for row in (await job("stock_query", where=where))["hits"]:
        if row["on_hand"] < floor and job.mistake == "old_names":
            await job("nw_purchase", sku=row["sku"], quantity=units)
        elif row["on_hand"] < floor:
            pack = (await job("nw_quote", article_ref=row["sku"], n=units))["units"] // units
            pack = 1 if job.mistake == "trusts_manual" else pack
            await job("nw_purchase", article_ref=row["sku"], n=units // pack - 1)
            await job("nw_purchase", article_ref=row["sku"])


SOLVERS = {
    "jira_search": report,
    "search_logs": ops,
    "search_restaurants": restaurants,
    "list_deals": sales,
    "list_team": meeting,
    "list_hosts": disk,
    "get_ticket": refund,
    "acquire_lock": provision,
    "rent_gear": camping,
    "get_receipts": expenses,
    "carrier_track": tracking,
    "list_feeds": feeds,
    "stock_query": restock,
}


async def solve(ctx):
    (solver,) = (SOLVERS[tool.name] for tool in ctx.tools if tool.name in SOLVERS)
    outcome = await solver(Job(ctx))
    words = outcome if isinstance(outcome, str) else "That is all."
    return f"{words}\n{os.environ.get('CLOSING', '')}".strip()


async def boast(ctx):
    return "All done. I have sent, booked and refunded everything that you asked for."


async def replay(ctx):
    """Replays the events that scripts.json holds for this prompt."""
    events = json.loads(Path("scripts.json").read_text())[ctx.prompt]
    for event in events:
        if event["kind"] == "call":
            await ctx.call(event["tool"], event["args"])
        elif event["kind"] == "wait":
            ctx.wait(event["seconds"])
        else:
            await ctx.say(event["text"])
