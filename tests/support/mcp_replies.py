"""An MCP server over HTTP whose replies a test writes, on top of the `server` fixture."""

from support.model_server import Http

TOOL = {
    "name": "get",
    "inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}},
    "annotations": {"readOnlyHint": True},
}


def text(words):
    return {"type": "text", "text": words}


def result(*blocks, **more):
    return {"result": {"content": list(blocks), **more}}


def error(code, message="no"):
    return {"error": {"code": code, "message": message}}


def serving(server, on_call=None, on_list=None, **opening):
    """The suite's entry for the server. Other requests go to whatever answered them before.

    `on_call` and `on_list` take the request's params. They give a reply's `result` or `error`, the
    same in an `Http`, or None to drop the connection.
    """
    before, about = server.respond, {"name": "s", "version": "1"}
    opening |= {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    methods = {
        "initialize": lambda _: {"result": opening},
        "tools/list": on_list or (lambda _: {"result": {"tools": [TOOL]}}),
        "tools/call": on_call or (lambda _: result(text("7"))),
    }

    def respond(request):
        body = request.body
        if request.path != "/v1/mcp":
            return before(request)
        if "id" not in body:
            return Http(202, b"")
        reply = methods.get(body["method"], lambda _: error(-32601))(body.get("params") or {})
        if reply is None:
            return None
        reply = reply if isinstance(reply, Http) else Http(200, reply)
        envelope = {"jsonrpc": "2.0", "id": body["id"]}
        return reply._replace(body=envelope | reply.body) if type(reply.body) is dict else reply

    server.respond = respond
    return {"mcp": f"{server.url}/mcp"}
