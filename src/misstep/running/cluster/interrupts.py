"""Ctrl-C reaches local workers too. They leave it to the process that started them."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker

_HAS_MASKS = hasattr(signal, "pthread_sigmask")  # Windows has none


@contextmanager
def held() -> Iterator[None]:
    """Workers started meanwhile inherit the mask, which covers them until `dask_setup`."""
    if not _HAS_MASKS:
        yield
        return
    resource_tracker.ensure_running()  # its start would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. Programs that tools start still get the signal."""
    signal.signal(signal.SIGINT, lambda *_: None)
    if _HAS_MASKS:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
