"""The providers: the part before the slash in `--model provider/name`."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, NamedTuple

from misstep.core.chat import Model
from misstep.core.plugins import Registry

if TYPE_CHECKING:
    from misstep.models.endpoint import Endpoint

# Opens a connection to the model at an endpoint.
Provider = Callable[["Endpoint"], AbstractAsyncContextManager[Model]]

PROVIDERS: Registry[Provider] = Registry(
    "providers",
    {
        "anthropic": "misstep.models.providers.hosted:connect_anthropic",
        "azure": "misstep.models.providers.clouds:connect_azure",
        "bedrock": "misstep.models.providers.clouds:connect_bedrock",
        "gemini": "misstep.models.providers.hosted:connect_gemini",
        "local": "misstep.models.providers.local:connect_local",
        "openai": "misstep.models.providers.hosted:connect_openai",
        "openai-chat": "misstep.models.providers.hosted:connect_openai_chat",
        "openai-responses": "misstep.models.providers.hosted:connect_openai_responses",
        "vertex": "misstep.models.providers.clouds:connect_vertex",
    },
)


class _CloudVariables(NamedTuple):
    """The environment variables that a provider reads, and that mean the same on any machine."""

    places: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()


GOOGLE_PLACES = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
CLAUDE_PLACES = ("ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION")
AWS_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
BEDROCK_KEY, AZURE_KEY = "AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_API_KEY"

VARIABLES = {
    "vertex": _CloudVariables(places=(*GOOGLE_PLACES, *CLAUDE_PLACES)),
    "bedrock": _CloudVariables(
        places=AWS_REGIONS,
        keys=(BEDROCK_KEY, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    ),
    "azure": _CloudVariables(
        keys=(AZURE_KEY, "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")
    ),
}


def variables_for(model: str | None, with_keys: bool) -> tuple[str, ...]:
    """Those that a worker needs for a model. A cloud's keys go only to runs on that cloud."""
    places, keys = VARIABLES.get((model or "").partition("/")[0], _CloudVariables())
    return (*places, *keys) if with_keys else places
