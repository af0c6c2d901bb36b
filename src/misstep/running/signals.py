"""The signals that ask a process to stop. All of them are treated as Ctrl-C is."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
)


class Interrupter:
    """A handler that raises `KeyboardInterrupt`, and remembers the first signal."""

    first: int | None = None

    def __call__(self, number: int, _frame: FrameType | None) -> None:
        is_repeat, self.first = self.first is not None, self.first or number
        if number == signal.SIGINT or not is_repeat:  # `timeout` and shells send theirs twice
            raise KeyboardInterrupt


def is_unclaimed(handler: object) -> bool:
    """Whether a signal is neither ignored, as under `nohup`, nor handled by the host program."""
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    return handler in defaults or isinstance(handler, Interrupter)


@contextmanager
def handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Give the unclaimed stop signals to a handler. Only the main thread may do so."""
    numbers = [number for number in STOP_SIGNALS if is_unclaimed(signal.getsignal(number))]
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
