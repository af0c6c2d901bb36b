"""A deployment at Azure OpenAI's v1 API, with a key or through Microsoft Entra ID."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

from yarl import URL

from misstep.core.chat import Model
from misstep.core.errors import InputError
from misstep.models.client import http_model
from misstep.models.clouds import AZURE_KEY
from misstep.models.clouds.sign_in import (
    SignIn,
    gives_header,
    needing_extra,
    with_token,
    without_ending,
)
from misstep.models.endpoint import Endpoint, read_key
from misstep.models.exchange import Outgoing, Prepared
from misstep.models.formats import openai_responses
from misstep.models.providers import address_of, service_for

SCOPE = "https://ai.azure.com/.default"

_ADVICE = f"run az login, or set {AZURE_KEY}"

# Without a handler, Python would print the library's own account of each failure as well as ours.
logging.getLogger("azure.identity").addHandler(logging.NullHandler())


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[Model]:
    key, sign_in = read_key(endpoint, (AZURE_KEY,), False), SignIn(endpoint, _ADVICE)
    headers = {"api-key": key} if key else {}
    service = service_for(openai_responses, endpoint, _v1_address(endpoint), headers)
    with ExitStack() as stack:
        if not (key or gives_header(endpoint, "authorization", "api-key")):
            token = await sign_in.start(lambda: _entra_token(endpoint, stack))

            async def adapt(outgoing: Outgoing, _prepared: Prepared) -> Outgoing:
                return with_token(outgoing, await sign_in.renew(token))

            service = service._replace(adapt=adapt)
        async with http_model(service, endpoint) as model:
            yield model


def _v1_address(endpoint: Endpoint) -> str:
    """The portal shows a resource's address, and also longer ones for the dated versions."""
    if not endpoint.base_url:
        raise InputError(
            f"{endpoint.label} needs its resource's address: set AZURE_OPENAI_ENDPOINT or give "
            f"{endpoint.flag('base-url')}, as in https://NAME.openai.azure.com"
        )
    undated = str(URL(endpoint.base_url).without_query_params("api-version"))
    return str(address_of(without_ending(undated, "/openai(/.*)?"), "/openai/v1"))


def _entra_token(endpoint: Endpoint, stack: ExitStack) -> Callable[[], str]:
    """A function that gives a token, which it renews some minutes before it expires."""
    with needing_extra(endpoint):
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider
    token = get_bearer_token_provider(stack.enter_context(DefaultAzureCredential()), SCOPE)
    token()
    return token
