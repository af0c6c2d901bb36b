"""Reading an outside agent's request, and refusing one."""

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from misstep.core.values import Json, decode

LARGEST_REQUEST = 64 * 2**20


async def read_json(request: Request) -> Json:
    """Raises ValueError, with a message for the agent."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            if len(body) <= LARGEST_REQUEST:  # the rest is dropped; a sender reads only when done
                body += chunk
    except ClientDisconnect:
        raise ValueError("it breaks off") from None
    if len(body) > LARGEST_REQUEST:
        raise ValueError(f"it is over the limit of {LARGEST_REQUEST // 2**20} MB")
    return decode(bytes(body))


def refusal(message: str, status: int = 400) -> JSONResponse:
    """An error that both vendors' SDKs show, and neither retries."""
    error = {"type": "invalid_request_error", "message": f"Misstep: {message}"}
    return JSONResponse({"type": "error", "error": error}, status)
