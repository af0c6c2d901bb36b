"""A stand-in for upstream's MCP servers, over stdio. It speaks JSON-RPC itself, to start fast."""

import json
import os
import sys

DOMAIN = sys.argv[1]
DIRECTORS = {"Night Ferry": "Ines Vale"}
FILMS = {"Ines Vale": 4}
PASSAGE = "Ines Vale\nInes Vale was born in Brinewick."


def tool(name, about, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {"name": name, "description": about, "inputSchema": schema}


TOOLS = [
    *(tool(f"get_ledger_entry_{n}", f"Ledger entry {n}.") for n in range(200)),
    tool("get_director_by_movie", "Who directed a movie.", title="string"),
    tool("get_movie_count", "How many movies a director made.", director="string", since="integer"),
    tool(f"query_{DOMAIN}", "Search documents.", question="string"),
    tool("query_decoy", "Search other documents.", question="string"),
]


def reply(name, args):
    if args.get("title") == "Crash":
        sys.exit(1)
    if name == "get_director_by_movie":
        return json.dumps({"director": DIRECTORS.get(args.get("title"), [])}, indent=2)
    if name == "get_movie_count" and isinstance(args.get("since"), int):
        return json.dumps({"count": FILMS.get(args.get("director"), 0)}, indent=2)
    if name == f"query_{DOMAIN}":
        return json.dumps({"results": [{"id": "1", "text": PASSAGE, "distance": 0.1}]})
    return "Error: the endpoint failed"


def result(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "stand-in", "version": "1"},
        }
    if method == "tools/call":
        texts = [reply(params["name"], params.get("arguments") or {}), "a second item"]
        return {"content": [{"type": "text", "text": text} for text in texts]}
    return {"tools": TOOLS} if method == "tools/list" else None


for log in sys.argv[2:]:
    with open(log, "a") as file:  # noqa: PTH123
        print(os.getpid(), file=file)

for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        found = result(request["method"], request.get("params"))
        body = {"result": found} if found else {"error": {"code": -32601, "message": "no method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
