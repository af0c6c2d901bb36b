"""The models of one run, each started when it is first needed."""

import asyncio
from contextlib import AsyncExitStack

from misstep import plugins
from misstep.core.chat import Model, Role
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.models.cache import Cached
from misstep.models.endpoint import endpoint_for
from misstep.models.prices import check_prices, price_for
from misstep.models.spending import Budget, Metered


class ModelPool(AsyncExitStack):
    def __init__(self, settings: Settings, spent: float = 0.0) -> None:
        super().__init__()
        check_prices(settings)
        self.settings = settings
        self.budget = Budget(settings.max_cost, spent)
        self._models: dict[Role, Model] = {}
        self._starting = asyncio.Lock()

    async def get(self, role: Role) -> Model:
        if role not in self._models:
            async with self._starting:
                if role not in self._models:
                    self._models[role] = await self._start(role)
        return self._models[role]

    async def _start(self, role: Role) -> Model:
        settings, endpoint = self.settings, endpoint_for(role, self.settings)
        price = price_for(endpoint, settings)
        if price is None and settings.max_cost is not None:
            raise InputError(
                f"--max-cost needs a price for {endpoint.label}, and none is listed; "
                f"give it with {endpoint.flag('price')} IN,OUT"
            )
        connect = plugins.find("providers", endpoint.provider)
        assert connect is not None
        model = await self.enter_async_context(connect(endpoint))
        cached = Cached(Metered(model, price, self.budget), endpoint, settings.cache)
        self.callback(cached.close)
        return cached
