"""Live calls through a ToolBench gateway, for a user who has one."""

import os
import re
from collections.abc import Mapping

from misstep.benchmarks.traject.data import Row
from misstep.core import secrets
from misstep.core.errors import Errored
from misstep.core.settings import Settings
from misstep.core.values import JsonObject, decode, encode
from misstep.core.world import Response, failed, returned
from misstep.models.endpoint import checked_url
from misstep.models.transport import post_json

KEY_ENV = "TOOLBENCH_KEY"

_RESERVED = ("from", "class", "return", "false", "true", "id", "and")


class Gateway:
    def __init__(self, url: str, rows: Mapping[str, Row], settings: Settings) -> None:
        self.url, self.rows, self.settings = checked_url(url), rows, settings
        self._key = os.environ.get(KEY_ENV, "").strip()
        for each in (secrets.known, secrets.given_to_servers):
            each.add(self._key, KEY_ENV)

    async def __call__(self, tool: str, args: JsonObject) -> Response:
        row, key = self.rows[tool], self._key
        api = _slug(row.api)
        body = {
            "category": row.domain,
            "tool_name": _slug(row.provider),
            "api_name": f"is_{api}" if api in _RESERVED else api,
            "tool_input": encode(args).decode(),
            "strip": "truncate",
            "toolbench_key": key,
        }
        headers = {"toolbench_key": key}
        payload = await post_json("the gateway", self.url, body, headers, self.settings)
        try:
            answer = secrets.given_to_servers.masked(decode(payload))
            if problem := answer.get("error"):
                return failed(str(problem))
            return returned(answer["response"])
        except (ValueError, AttributeError, KeyError):
            raise Errored("the gateway's answer is not a ToolBench response") from None


def _slug(name: str) -> str:
    """A name as ToolBench spells it."""
    slug = re.sub("[^\u4e00-\u9fa5a-z0-9]+", "_", name.lower()).strip("_")
    return f"get_{slug}" if slug[:1].isdigit() else slug
