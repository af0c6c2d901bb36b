"""Compare the in-process VAKRA tools with upstream's own server, reply by reply.

python benchmarks/vakra_replies.py CHECKOUT SERVER DOMAIN…

CHECKOUT is upstream's, with the domains' databases under `data`. SERVER is as for `-o server=`.
Real arguments come from the examples in upstream's files.
"""

import ast
import asyncio
import hashlib
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from measure import verdict

from misstep.benchmarks.vakra.data import find_source
from misstep.benchmarks.vakra.endpoints import ROUTES_FOLDER, Endpoint, derive_endpoints
from misstep.benchmarks.vakra.in_process import UpstreamCopy
from misstep.benchmarks.vakra.scoring import coerce_arguments
from misstep.benchmarks.vakra.servers import server_for
from misstep.core.settings import Settings
from misstep.core.values import JsonObject
from misstep.core.world import Tools
from misstep.worlds.mcp.connection import connect

ABSENT = {"string": "no such & 'thing' é", "integer": -7, "number": -7.5, "boolean": False}
ODD = {"string": "", "integer": 10**30, "number": 3, "boolean": True}


def examples(file: Path) -> dict[str, JsonObject]:
    """Return each path's example arguments."""
    for statement in ast.parse(file.read_bytes()).body:
        match statement:
            case ast.Assign([ast.Name("api_calls")], listed):
                urls = map(urlsplit, ast.literal_eval(listed))
                return {url.path: dict(parse_qsl(url.query)) for url in urls}
    return {}


def cases(endpoint: Endpoint, real: JsonObject) -> Iterator[JsonObject]:
    yield real
    if not (kinds := {parameter.name: parameter.kind for parameter in endpoint.parameters}):
        yield {"unasked": 1}
        return
    yield {name: ABSENT[kind] for name, kind in kinds.items()}
    yield {name: ODD[kind] for name, kind in kinds.items()}
    yield {name: 1 if kind == "string" else "1" for name, kind in kinds.items()}
    yield dict.fromkeys(list(kinds)[1:])
    if whole := [name for name, kind in kinds.items() if kind == "integer"]:
        yield from (real | {whole[0]: number} for number in (2.0, 1e22))


def checksum(tools: Tools) -> str:
    """Return the hash of names and schemas that upstream's `tool_checksums.json` lists."""
    listed = [{"name": name, "inputSchema": tools[name].parameters} for name in sorted(tools)]
    text = json.dumps(listed, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


async def compare(checkout: str, server: str, domain: str) -> bool:
    settings, kinds, wrong = Settings(data=checkout), Counter[str](), 0
    ours, source = UpstreamCopy(settings).tools(2, domain), find_source(domain, settings)
    given = examples(source.root / f"{ROUTES_FOLDER}{domain}.py")
    endpoints = derive_endpoints(source, domain).endpoints
    async with connect(server_for(2, domain, server)) as theirs:
        listed = [
            (t["name"], t["description"], t["inputSchema"]) for t in await theirs.list_tools()
        ]
        for endpoint in endpoints:
            name, spec = endpoint.spec.name, endpoint.spec
            wrong += (name, spec.description, spec.parameters) not in listed
            real = coerce_arguments(name, given.get(endpoint.path, {}), ours.tools)
            for args in cases(endpoint, real):
                wanted = (await theirs.call(name, args))["content"][0]["text"]
                got = (await ours.call(name, args)).text
                kinds["data" if wanted.startswith("{") else wanted[:36].partition(":")[0]] += 1
                if got != wanted:
                    wrong += 1
                    print(f"{name} {args}\n  upstream: {wanted[:200]!r}\n  here: {got[:200]!r}")
    what = f"{domain}: {len(endpoints)} endpoints, {kinds.total():,} calls {dict(kinds)}"
    return verdict(what, f"{wrong} differ", "none", not wrong)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    results = [asyncio.run(compare(*sys.argv[1:3], domain)) for domain in sys.argv[3:]]
    sys.exit(not all(results))
