"""An embedding model behind an OpenAI-style `/embeddings` endpoint."""

import os
from collections.abc import Sequence

import msgspec

from misstep.core.errors import InputError
from misstep.core.headers import read_headers
from misstep.core.settings import Settings
from misstep.core.values import digest
from misstep.models.endpoint import Endpoint, checked_url, read_key
from misstep.models.providers import OPENAI, address_of, bearer
from misstep.models.transport import post_json

_MOST_CHARACTERS = 8000


class _Item(msgspec.Struct):
    index: int
    embedding: list[float]


class _Answer(msgspec.Struct):
    data: list[_Item]


class RemoteModel:
    """It is at `-o embeddings_url`, else where `openai/…` chat models are."""

    def __init__(self, name: str, settings: Settings) -> None:
        own_url = settings.options.get("embeddings_url")
        shares = not own_url and settings.model.startswith(("openai", "local"))
        url, key_env = (settings.base_url, settings.api_key_env) if shares else (own_url, None)
        url = checked_url(url or os.environ.get("OPENAI_BASE_URL") or OPENAI)
        endpoint = Endpoint("openai", name, key_env=key_env)
        self._key = read_key(endpoint, ("OPENAI_API_KEY",), required=url.startswith(OPENAI))
        self._headers = read_headers(settings.header if shares else (), "--header")
        self.url = str(address_of(url, "/embeddings"))
        self.name, self.settings, self.identity = name, settings, digest([self.url, name])

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        body = {"model": self.name, "input": [text[:_MOST_CHARACTERS] or " " for text in texts]}
        headers = bearer(self._key) | self._headers
        label = f"the embedding model openai/{self.name}"
        payload = await post_json(label, self.url, body, headers, self.settings)
        try:
            items = sorted(msgspec.json.decode(payload, type=_Answer).data, key=lambda i: i.index)
            if len(items) != len(texts):
                raise ValueError(f"{len(items)} vectors came for {len(texts)} texts")
            if len({len(item.embedding) for item in items}) > 1:
                raise ValueError("the vectors differ in length")
            return [item.embedding for item in items]
        except ValueError as error:
            raise InputError(f"{label} did not answer with embeddings: {error}") from None
