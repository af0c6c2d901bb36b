"""Stop signals reach local workers too. They leave them to the process that started them."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker

from misstep.running.signals import STOP_SIGNALS
from misstep.running.streams import guard_streams

MAX_CLOSING_SECONDS = 30
_HAS_MASKS = hasattr(signal, "pthread_sigmask")  # Windows has none


@contextmanager
def held() -> Iterator[None]:
    """Workers started meanwhile inherit the mask, which covers them until `dask_setup`."""
    if not _HAS_MASKS:
        yield
        return
    resource_tracker.ensure_running()  # its start would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. Programs that tools start still get the signal."""
    guard_streams()
    for number in STOP_SIGNALS:
        signal.signal(number, _wait_to_be_closed)
    if _HAS_MASKS:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _wait_to_be_closed(number: int, _frame: object) -> None:
    if number == signal.SIGTERM:  # it is also how Python ends its children when it exits
        timer = threading.Timer(MAX_CLOSING_SECONDS, os._exit, [128 + number])
        timer.daemon = True
        timer.start()
