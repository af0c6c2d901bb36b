"""The `local` provider: finding a GGUF file, and serving it on loopback with llama.cpp."""

import os
import re
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from filelock import FileLock
from msgspec.structs import replace

from misstep.core.chat import AssistantMessage, Model, ModelRequest
from misstep.core.errors import InputError, unknown
from misstep.core.values import decode
from misstep.files.disk import atomic_write, cache_folder
from misstep.models import hub
from misstep.models.client import http_model
from misstep.models.endpoint import Endpoint
from misstep.models.formats import openai_chat
from misstep.models.providers.hosted import bearer, server_for

CONTEXT_TOKENS = 16_384
EMBEDDED_MAX_TOKENS = 256
MAX_THREADS = 8

# The embedded model.
REPOSITORY = "ibm-granite/granite-4.0-350m"  # Apache-2.0
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
FILES = ("config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors")

_PREFERRED_QUANTIZATIONS = ("q8_0", "q6_k", "q5_k_m", "q4_k_m")


class LocalServer(NamedTuple):
    """llama.cpp's server, running inside this process."""

    url: str
    key: str
    handle: Any  # the server lives as long as this does


@asynccontextmanager
async def connect_local(endpoint: Endpoint) -> AsyncIterator[Model]:
    """Start llama.cpp's server on the named weights, and connect to it."""
    server = serve(endpoint.name)
    endpoint = replace(endpoint, base_url=server.url, temperature=endpoint.temperature or 0)
    if not endpoint.name:
        # Left to go on after a call, the embedded model makes the next with invented arguments.
        extra = {"stop": ["</tool_call>"], **endpoint.extra}
        limit = endpoint.max_tokens or EMBEDDED_MAX_TOKENS
        endpoint = replace(endpoint, extra=extra, max_tokens=limit)
    api = server_for(openai_chat, endpoint, server.url, bearer(server.key))
    # Streaming is for noticing silence, which a server inside this process has no need of.
    async with http_model(api._replace(refused=frozenset({"stream"})), endpoint) as model:
        ignores_tools = endpoint.name and not await _template_has_tools(server)
        yield _ModelWithoutTools(model, endpoint.label) if ignores_tools else model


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
    return min(cores or 1, MAX_THREADS)


async def _template_has_tools(server: LocalServer) -> bool:
    url, headers = server.url.removesuffix("/v1"), bearer(server.key)
    async with aiohttp.request("GET", f"{url}/props", headers=headers) as response:
        properties = decode(await response.read())
    names = ("chat_template", "chat_template_tool_use")
    return any("tool" in properties.get(name, "") for name in names)


class _ModelWithoutTools:
    """A model whose chat template has no tools, and which refuses requests that have some.

    llama.cpp would drop the tools in silence, and the model be blamed for calling none.
    """

    def __init__(self, inner: Model, label: str) -> None:
        self.inner, self.label = inner, label

    async def complete(self, request: ModelRequest) -> AssistantMessage:
        if request.tools or (request.proxied and request.proxied.body.get("tools")):
            problem = f"the chat template of {self.label} has no place for tools"
            raise InputError(f"{problem}; use --agent react, which lists them in the prompt")
        return await self.inner.complete(request)


# Finding the weights


def gguf_path(name: str) -> Path:
    """Return the GGUF file that a model's name means, downloading it if need be.

    `name` is empty for the embedded model, a file, or `OWNER/REPO[:PART OF A FILE NAME]`.
    """
    if name in ("", REPOSITORY):
        return _embedded_path()
    path = Path(name).expanduser()
    if not path.is_file():
        if not re.fullmatch(rf"{hub.REPOSITORY_NAME}(?<!\.gguf)(:.+)?", name):
            raise InputError(f"local/{name}: there is no such file, and it is not OWNER/REPO")
        path = _download_gguf(name)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"{path} is not a GGUF file")
    return path


def _embedded_path() -> Path:
    target = cache_folder("models") / f"granite-4.0-350m-{REVISION[:8]}-q8_0.gguf"
    if target.exists():
        return target
    from misstep.models.providers.gguf_convert import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            print(f"Fetching {REPOSITORY} (705 MB, Apache-2.0), once.", file=sys.stderr)
            files = [hub.download(REPOSITORY, file, REVISION) for file in FILES]
            print(f"Converting it to {target}", file=sys.stderr)
            with atomic_write(target) as draft:
                convert(files[0].parent, draft)
    return target


def _download_gguf(name: str) -> Path:
    repository, _, wanted = name.partition(":")
    chosen = choose_files(repository, hub.list_files(repository), wanted)
    paths = [hub.download(repository, file) for file in chosen]
    return paths[0]


def choose_files(repository: str, files: list[str], wanted: str) -> list[str]:
    """Return the files of one model in a repository: the first, then its other shards."""
    models = sorted(f for f in files if f.endswith(".gguf") and "mmproj" not in f)
    if not models:
        raise InputError(
            f"{repository} has no GGUF file, and `local` reads no other kind of weights. Name a "
            "repository that has one (such names often end in -GGUF), or serve this model "
            "yourself and pass --model openai/NAME --base-url URL"
        )
    for hint in (wanted.lower(),) if wanted else (*_PREFERRED_QUANTIZATIONS, ""):
        if fitting := [file for file in models if hint in file.lower()]:
            stem = re.sub(r"-\d{5}-of-\d{5}\.gguf$", "-0", fitting[0])
            return [file for file in fitting if file.startswith(stem)]
    raise InputError(f"{repository}: {unknown('file', wanted, models)}")
