"""The providers: the part before the slash in `--model provider/name`.

To add one, write a function that fits `Provider`, and give it a row in `BUILT_IN`. If its server
speaks one of `models/formats/`, the function takes a few lines: see `hosted.connect_gemini`.
Another package registers its function under the entry-point group `misstep.providers`.
"""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from misstep.core.chat import Model
from misstep.core.plugins import Registry

if TYPE_CHECKING:
    from misstep.models.endpoint import Endpoint

OPENAI_KEYS = ("OPENAI_API_KEY",)
ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
GEMINI_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
BEDROCK_KEY, AZURE_KEY = "AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_API_KEY"
AWS_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
# Vertex AI's project and location, under Google's names and under Anthropic's.
GOOGLE_PLACES = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
CLAUDE_PLACES = ("ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION")


class Provider(Protocol):
    """A function that takes an `Endpoint`, and returns an async context manager of a `Model`.

    A run enters the context once for each role, and leaves it at the end. Meanwhile it calls the
    model's `complete` for each request, many at once. Misstep adds the reply cache, prices and the
    spending cap. Retries are the provider's own job.

        class Echo:
            async def complete(self, request: ModelRequest) -> AssistantMessage:
                return AssistantMessage(request.turns[-1].text, usage=Usage(10, 2))

        @asynccontextmanager
        async def connect(endpoint: Endpoint) -> AsyncIterator[Model]:
            yield Echo()

    Raise `InputError` for a setting that cannot work, such as a missing key. From `complete`, raise
    `EpisodeError` if no reply came (the agent is not blamed), `ContextFull` if the conversation is
    too long, or `RunStopped` if no later request could work either.
    """

    def __call__(self, endpoint: "Endpoint", /) -> AbstractAsyncContextManager[Model]: ...


class ProviderInfo(NamedTuple):
    """What Misstep knows of a built-in provider without importing it."""

    connect: str  # its `Provider`, as `module:function` in this package
    otel_name: str  # its name in OpenTelemetry's GenAI conventions
    seller: str  # its id in the list of genai-prices
    url_variable: str = ""  # the environment variable that may give another address
    keys: tuple[str, ...] = ()  # the variables that may hold its credentials
    places: tuple[str, ...] = ()  # the variables that give its project or region
    # A cloud's provider reaches only that cloud. Other servers speak the vendors' formats too.
    is_cloud: bool = False


_OPENAI = ProviderInfo("hosted:connect_openai", "openai", "openai", "OPENAI_BASE_URL", OPENAI_KEYS)

BUILT_IN = {
    "anthropic": ProviderInfo(
        "hosted:connect_anthropic", "anthropic", "anthropic", "ANTHROPIC_BASE_URL", ANTHROPIC_KEYS
    ),
    "azure": ProviderInfo(
        "clouds:connect_azure",
        otel_name="azure.ai.openai",
        seller="azure",
        url_variable="AZURE_OPENAI_ENDPOINT",
        keys=(AZURE_KEY, "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"),
        is_cloud=True,
    ),
    "bedrock": ProviderInfo(
        "clouds:connect_bedrock",
        otel_name="aws.bedrock",
        seller="aws",
        keys=(BEDROCK_KEY, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
        places=AWS_REGIONS,
        is_cloud=True,
    ),
    "gemini": ProviderInfo(
        "hosted:connect_gemini", "gcp.gemini", "google", "GOOGLE_GEMINI_BASE_URL", GEMINI_KEYS
    ),
    "local": ProviderInfo("local:connect_local", otel_name="local", seller=""),
    "openai": _OPENAI,
    "openai-chat": _OPENAI._replace(connect="hosted:connect_openai_chat"),
    "openai-responses": _OPENAI._replace(connect="hosted:connect_openai_responses"),
    "vertex": ProviderInfo(
        "clouds:connect_vertex",
        otel_name="gcp.vertex_ai",
        seller="google",
        places=(*GOOGLE_PLACES, *CLAUDE_PLACES),
        is_cloud=True,
    ),
}

PROVIDERS: Registry[Provider] = Registry(
    "providers", {name: f"{__name__}.{info.connect}" for name, info in BUILT_IN.items()}
)


def provider_info(name: str) -> ProviderInfo:
    """Return a provider's row. A plug-in has no variables, and goes by its own name everywhere."""
    return BUILT_IN.get(name) or ProviderInfo("", otel_name=name, seller=name)


def variables_for(models: Iterable[str | None], with_keys: bool) -> list[str]:
    """Return the environment variables that a worker needs to reach these models.

    A cloud's keys and places go only to runs on that cloud.
    """
    used = {model.partition("/")[0] for model in models if model}
    names = [info.url_variable for info in BUILT_IN.values() if info.url_variable]
    for name, info in BUILT_IN.items():
        if name in used or not info.is_cloud:
            names += (*info.places, *info.keys) if with_keys else info.places
    return names
