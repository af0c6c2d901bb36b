"""The `local` provider: llama.cpp's server, inside this process, on loopback."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import aiohttp
from msgspec.structs import replace

from misstep.core.chat import Model, Reply, Request
from misstep.core.errors import InputError
from misstep.core.values import decode
from misstep.models.client import http_model
from misstep.models.endpoint import Endpoint
from misstep.models.formats import openai_chat
from misstep.models.local.weights import gguf_path
from misstep.models.providers import bearer, service_for

CONTEXT_TOKENS = 16_384
EMBEDDED_MAX_TOKENS = 256
MOST_THREADS = 8


class LocalServer(NamedTuple):
    url: str
    key: str
    handle: Any  # the server lives as long as this does


@cache
def serve(name: str) -> LocalServer:
    """Start the model, once in a process. It speaks chat completions, Responses and Messages."""
    if not all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub"))):
        raise InputError(
            "the embedded model needs the `local` extra: run pip install '.[local]' in Misstep's "
            "checkout, or name another model with --model"
        )
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads starve small machines
    import xllamacpp

    path, key = gguf_path(name), secrets.token_hex(16)
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.hostnames, params.port = ["127.0.0.1"], 0
    params.api_keys = [key]  # the server allows any origin, so a web page could reach it otherwise
    params.n_ctx, params.n_parallel, params.cache_ram_mib = _context_tokens(), 1, 512
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    params.use_jinja, params.offline, params.ui, params.verbosity = True, True, False, 1
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        raise InputError(f"llama.cpp cannot load {path}: {error}") from None
    return LocalServer(f"{server.listening_address}/v1", key, server)


def _context_tokens() -> int:
    asked = os.environ.get("MISSTEP_LOCAL_CONTEXT") or str(CONTEXT_TOKENS)
    if not asked.isdecimal():
        raise InputError(f"MISSTEP_LOCAL_CONTEXT must be a number of tokens, not {asked!r}")
    return int(asked)


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[Model]:
    server = serve(endpoint.name)
    endpoint = replace(endpoint, base_url=server.url, temperature=endpoint.temperature or 0)
    if not endpoint.name:
        # Left to go on after a call, the embedded model makes the next with invented arguments.
        extra = {"stop": ["</tool_call>"], **endpoint.extra}
        limit = endpoint.max_tokens or EMBEDDED_MAX_TOKENS
        endpoint = replace(endpoint, extra=extra, max_tokens=limit)
    service = service_for(openai_chat, endpoint, server.url, bearer(server.key))
    # Streaming is for noticing silence, which a server inside this process has no need of.
    async with http_model(service._replace(refused=frozenset({"stream"})), endpoint) as model:
        ignores_tools = endpoint.name and not await _template_has_tools(server)
        yield _WithoutTools(model, endpoint.label) if ignores_tools else model


async def _template_has_tools(server: LocalServer) -> bool:
    url, headers = server.url.removesuffix("/v1"), bearer(server.key)
    async with aiohttp.request("GET", f"{url}/props", headers=headers) as response:
        properties = decode(await response.read())
    names = ("chat_template", "chat_template_tool_use")
    return any("tool" in properties.get(name, "") for name in names)


class _WithoutTools:
    """llama.cpp would drop the tools in silence, and the model be blamed for calling none."""

    def __init__(self, inner: Model, label: str) -> None:
        self.inner, self.label = inner, label

    async def complete(self, request: Request) -> Reply:
        if request.tools or (request.proxied and request.proxied.body.get("tools")):
            problem = f"the chat template of {self.label} has no place for tools"
            raise InputError(f"{problem}; use --agent react, which lists them in the prompt")
        return await self.inner.complete(request)
