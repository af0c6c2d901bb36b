"""The cap on a run's spending."""

from msgspec.structs import replace

from misstep.core.chat import Model, Reply, Request
from misstep.core.errors import RunStopped
from misstep.models.prices import Price


class Budget:
    """US dollars spent by all of a run's models."""

    def __init__(self, cap: float | None, spent: float = 0.0) -> None:
        self.cap, self.spent = cap, spent

    def check(self) -> None:
        if self.cap is not None and self.spent >= self.cap:
            raise RunStopped(
                f"the spending cap of ${self.cap:g} is reached (${self.spent:.4f} spent); "
                "resume with a higher --max-cost"
            )


class Metered:
    """A model whose replies are priced and charged to the budget."""

    def __init__(self, inner: Model, price: Price | None, budget: Budget) -> None:
        self.inner, self.price, self.budget = inner, price, budget

    async def complete(self, request: Request) -> Reply:
        self.budget.check()
        reply = await self.inner.complete(request)
        if self.price and reply.usage.cost is None:
            reply.usage = replace(reply.usage, cost=self.price(reply.usage))
        self.budget.spent += reply.usage.cost or 0.0
        return reply
