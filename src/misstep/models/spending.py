"""The cap on a run's spending."""

from msgspec.structs import replace

from misstep.core.chat import Model, Reply, Request
from misstep.core.errors import RunStopped
from misstep.core.records import Usage
from misstep.models.prices import Price

_UNCOUNTED = "the server reports no token counts"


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
        tries = _FailedTries(self)
        reply = await self.inner.complete(replace(request, meter=tries))
        if self._is_uncounted(reply.usage):
            if self.budget.cap is not None:
                raise RunStopped(f"{_UNCOUNTED}, so --max-cost cannot be enforced")
            reply.notes += (f"For some replies {_UNCOUNTED}, so the cost is too low.",)
            return reply
        reply.usage = self.charge(reply.usage)
        if tries.cost:
            reply.usage = replace(reply.usage, cost=(reply.usage.cost or 0.0) + tries.cost)
        return reply

    def charge(self, usage: Usage) -> Usage:
        """A stated cost of nothing gives way to a known price, since gateways state only theirs."""
        if self.price and not usage.cost:
            usage = replace(usage, cost=self.price(usage))
        self.budget.spent += usage.cost or 0.0
        return usage

    def _is_uncounted(self, usage: Usage) -> bool:
        is_counted = usage.input_tokens or usage.output_tokens or usage.cost is not None
        return bool(not is_counted and self.price and self.price(Usage(1, 1)))


class _FailedTries:
    """The `Meter` of one request. What it is charged joins the cost of the reply in the end."""

    def __init__(self, model: Metered) -> None:
        self.model, self.cost = model, 0.0

    def charge(self, usage: Usage) -> Usage:
        usage = self.model.charge(usage)
        self.cost += usage.cost or 0.0
        return usage

    def reserve(self, estimate: Usage) -> None:
        self.model.charge(estimate)

    def check(self) -> None:
        self.model.budget.check()
