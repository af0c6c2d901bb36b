"""Finding a model in the price list that ships with genai-prices. Nothing is fetched."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from misstep.models.endpoint import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo, Provider

# Our providers under the list's names. Other servers speak the vendors' protocols too, whereas a
# cloud's provider reaches only that cloud.
_VENDORS = {
    "openai": "openai",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "anthropic": "anthropic",
    "gemini": "google",
}
_CLOUDS = {"azure": "azure", "vertex": "google", "bedrock": "aws"}
# The makers that keep their weights, apart from those that `_has_open_weights` finds.
_CLOSED_MAKERS = ("openai", "anthropic", "google", "x-ai")

_NAMESPACE = re.compile(r"^(.*/)?([a-z-]+\.(?=[a-z]))*")  # models/, us.anthropic.
_RELEASE = re.compile(  # -20250929-v1:0, @001, -preview-05-06
    r"([-@](\d{3,8}(-\d\d){0,2}|\d\d-\d\d(\d\d)?|v\d(:\d)?|latest|preview|exp)){1,3}$"
)


def served_model(endpoint: Endpoint) -> "ModelInfo | None":
    """The list's entry for a model at its address.

    An address that the list does not know is a gateway or the user's own server. Only the maker
    can be serving a closed model there, so that keeps the maker's price, and no other has one.
    """
    name = endpoint.name.lower()
    if endpoint.base_url is None or endpoint.provider in _CLOUDS:
        seller = (_VENDORS | _CLOUDS).get(endpoint.provider, endpoint.provider)
        return _entry(_providers().get(seller), name)
    hosts = (p for p in _providers().values() if re.match(p.api_pattern, endpoint.base_url))
    if model := _entry(next(hosts, None), name):
        return model
    return named_model(name) if _maker(name).id in _CLOSED_MAKERS else None


def named_model(name: str) -> "ModelInfo | None":
    """The maker's entry for a model, unless anyone may be serving it. Bedrock has its own names."""
    name = name.lower()
    if _has_open_weights(name):
        return None
    on_bedrock = _NAMESPACE.sub("", name) != name.rpartition("/")[2]
    return _entry(_providers()["aws"] if on_bedrock else _maker(name), name)


@cache
def _providers() -> dict[str, "Provider"]:
    from genai_prices.data import providers

    return {provider.id: provider for provider in providers}


def _maker(name: str) -> "Provider":
    """Who makes the models that are named like this one. OpenAI's names follow no one pattern."""
    bare = _NAMESPACE.sub("", name)
    makers = (p for p in _providers().values() if p.model_match and p.model_match.is_match(bare))
    return next(makers, _providers()["openai"])


def _has_open_weights(name: str) -> bool:
    """Whether the list has the model at Hugging Face or Groq, which serve published weights."""
    hosts = (p for p in _providers().values() if p.id.startswith(("huggingface", "groq")))
    return _stem(name) in {_stem(model.id) for host in hosts for model in host.models}


def _entry(seller: "Provider | None", name: str) -> "ModelInfo | None":
    """The seller's entry for this very model.

    The list matches by prefix, so it would take `claude-opus-4-10` for `claude-opus-4-1`. A match
    counts only if the names differ by no more than a namespace and a release's tag.
    """
    if seller is None:
        return None
    is_tuned = name.startswith("ft:") or ".ft-" in name  # the rest of its name is its owner's
    for spelling in (name, name.rpartition("/")[2]):
        model = seller.find_model(spelling, all_providers=list(_providers().values()))
        if model and (is_tuned or _stem(name) in map(_stem, [model.id, *_spellings(model.match)])):
            return model
    return None


def _spellings(match: "MatchLogic") -> Iterator[str]:
    for part in vars(match).values():
        if isinstance(part, str):
            yield part
        else:
            for clause in part:
                yield from _spellings(clause)


def _stem(name: str) -> str:
    """A model's name without its namespace, date and version, and with dashes for dots."""
    stem = _RELEASE.sub("", _NAMESPACE.sub("", name.lower()))
    return stem.replace(".", "-").rstrip("-@")
