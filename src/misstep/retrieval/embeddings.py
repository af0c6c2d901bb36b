"""Scoring by the cosine between embeddings, from a local ONNX model or a remote endpoint."""

import math
import os
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import msgspec

from misstep.core.errors import InputError
from misstep.core.secrets import read_headers
from misstep.core.settings import Settings
from misstep.core.values import JsonObject, decode, digest, encode, well_formed
from misstep.models import hub
from misstep.models.endpoint import Endpoint, check_base_url, read_key
from misstep.models.http import post_json
from misstep.models.providers.hosted import OPENAI_URL, bearer, join_url
from misstep.retrieval.search import DiskCache, DocumentScores, SearchDocument

MAX_BATCH = 64  # texts in one request

MAX_REMOTE_CHARACTERS = 8000  # of a text that is sent to an endpoint

DEFAULT_MAX_TOKENS = 256  # of a text, unless the model names its own limit

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_SETTINGS = ("1_Pooling/config.json", "sentence_bert_config.json")
_NEEDS = "an embedding model needs tokenizer.json, and model.onnx or onnx/model.onnx"

Vector = tuple[float, ...]


class Embedder(Protocol):
    """An embedding model.

    For example:

        (vector,) = await OnnxEmbedder("Xenova/all-MiniLM-L6-v2").embed(["track a parcel"])
    """

    identity: str  # changes whenever the vectors might

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """Return a vector for each text, of any length but the same for all."""


class EmbeddingScorer:
    """Scores documents by the cosine between their vectors and the query's."""

    def __init__(self, model: Embedder, vectors: Sequence[Vector]) -> None:
        self.model, self.vectors = model, vectors

    async def scores(self, queries: Sequence[str]) -> list[DocumentScores]:
        asked = await unit_vectors(self.model, queries)
        return [[cosine(query, vector) for vector in self.vectors] for query in asked]


def cosine(one: Vector, other: Vector) -> float:
    """Return the cosine between unit vectors.

    `math.dist` is several times faster than a dot product in Python.
    """
    return 1 - math.dist(one, other) ** 2 / 2 if any(one) and any(other) else 0.0


async def document_vectors(model: Embedder, documents: Sequence[SearchDocument]) -> list[Vector]:
    """Return each document's unit vector: the mean of those of its gist and its aspects."""
    views = [(document.gist or document.text, *document.aspects) for document in documents]
    vectors = iter(await unit_vectors(model, [text for texts in views for text in texts]))
    return [_unit(_sum(islice(vectors, len(texts)))) for texts in views]


async def unit_vectors(model: Embedder, texts: Sequence[str]) -> list[Vector]:
    """Return each text's unit vector. Only those that the cache lacks are computed."""
    cache, keys = DiskCache(model.identity), [digest(encode(text)) for text in texts]
    found = cache.get(keys)
    new = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
    missing = list(new)
    for start in range(0, len(missing), MAX_BATCH):
        batch = missing[start : start + MAX_BATCH]
        vectors = await model.embed([new[key] for key in batch])
        entries = {k: array("f", _unit(v)).tobytes() for k, v in zip(batch, vectors, strict=True)}
        cache.put(entries)
        found |= entries
    return [tuple(array("f", found[key])) for key in keys]


def _sum(vectors: Iterable[Vector]) -> list[float]:
    return list(map(sum, zip(*vectors, strict=True)))


def _unit(vector: Sequence[float]) -> Vector:
    length = math.hypot(*vector) or 1
    return tuple([x / length for x in vector])


class OnnxEmbedder:
    """An embedding model in ONNX form, from the Hugging Face hub or a folder."""

    def __init__(self, name: str) -> None:
        if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise InputError(
                "an embedding model needs the `embeddings` extra: "
                "run pip install '.[embeddings]' in Misstep's checkout"
            )
        find = _file_finder(name)
        weights, tokenizer = next(filter(None, map(find, _WEIGHTS)), None), find("tokenizer.json")
        if weights is None or tokenizer is None:
            raise InputError(f"{name}: {_NEEDS}")
        self._files = weights.absolute(), tokenizer, *map(find, _SETTINGS)
        stat = weights.stat()
        self.identity = digest([str(weights.resolve()), stat.st_size, stat.st_mtime_ns])

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        # One at a time: on a CPU, padding a batch costs more than batching saves.
        return [self._embed(text) for text in texts]

    def _embed(self, text: str) -> list[float]:
        import numpy as np  # comes with the extra

        session, tokenizer, by_first_token = _load_onnx(*self._files)
        ids = np.array([tokenizer.encode(well_formed(text)).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        inputs = {i.name: known.get(i.name, np.zeros_like(ids)) for i in session.get_inputs()}
        output = session.run(None, inputs)[0][0]
        if output.ndim > 1:  # a vector for each token
            output = output[0] if by_first_token else output.mean(axis=0)
        return list(output.tolist())


@lru_cache(maxsize=2)
def _load_onnx(
    weights: Path, tokenizer_file: Path, *settings_files: Path | None
) -> tuple[Any, Any, bool]:
    """Return the session, the tokenizer, and whether the first token stands for the text.

    It is called at the first text that the cache of vectors lacks.
    """
    import onnxruntime
    import tokenizers

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
        settings: JsonObject = {}
        for file in filter(None, settings_files):
            settings |= decode(file.read_bytes())
        truncation = tokenizers.Truncation(settings.get("max_seq_length") or DEFAULT_MAX_TOKENS)
    except Exception as error:  # both libraries raise types of their own
        raise InputError(f"cannot load the model at {weights}: {error}") from None
    tokenizer.padding, tokenizer.truncation = None, truncation
    return session, tokenizer.compile(), bool(settings.get("pooling_mode_cls_token"))


def _file_finder(name: str) -> Callable[[str], Path | None]:
    """Return a function that finds the model's files, which are downloaded if need be."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return lambda file: folder / file if (folder / file).is_file() else None
    if not re.fullmatch(hub.REPOSITORY_NAME, name):
        raise InputError(f"the embedding model {name!r} is neither a folder nor OWNER/REPO")
    cached = partial(hub.cached_path, name)
    if not (any(map(cached, _WEIGHTS)) and cached("tokenizer.json")):
        _download(name)
    return cached


def _download(repository: str) -> None:
    """Download a model. The weights come last, so that their presence shows the rest is there."""
    files = hub.list_files(repository)
    if weights := next((file for file in _WEIGHTS if file in files), None):
        for file in (*_SETTINGS, "tokenizer.json", f"{weights}_data", weights):
            if file in files:
                hub.download(repository, file)


class _Embedding(msgspec.Struct):
    index: int
    embedding: list[float]


class _EmbeddingsResponse(msgspec.Struct):
    data: list[_Embedding]


class RemoteEmbedder:
    """An embedding model behind an OpenAI-style `/embeddings` endpoint.

    It is at `own_url`, or else where `openai/…` chat models are.
    """

    def __init__(self, name: str, own_url: str, settings: Settings) -> None:
        shares = not own_url and settings.model.startswith(("openai", "local"))
        url, key_env = (settings.base_url, settings.api_key_env) if shares else (own_url, None)
        url = check_base_url(url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL)
        endpoint = Endpoint("openai", name, key_env=key_env)
        self._key = read_key(endpoint, ("OPENAI_API_KEY",), required=url.startswith(OPENAI_URL))
        self._headers = read_headers(settings.header if shares else (), "--header")
        self.url = str(join_url(url, "/embeddings"))
        self.name, self.settings, self.identity = name, settings, digest([self.url, name])

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        inputs = [text[:MAX_REMOTE_CHARACTERS] or " " for text in texts]
        body = {"model": self.name, "input": inputs}
        headers = bearer(self._key) | self._headers
        label = f"the embedding model openai/{self.name}"
        payload = await post_json(label, self.url, body, headers, self.settings)
        try:
            items = msgspec.json.decode(payload, type=_EmbeddingsResponse).data
            items.sort(key=lambda item: item.index)
            if len(items) != len(texts):
                raise ValueError(f"{len(items)} vectors came for {len(texts)} texts")
            if len({len(item.embedding) for item in items}) > 1:
                raise ValueError("the vectors differ in length")
            return [item.embedding for item in items]
        except ValueError as error:
            raise InputError(f"{label} did not answer with embeddings: {error}") from None
