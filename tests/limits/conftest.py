"""Each limit in docs/reference/limits.md is tried here, from the far side, under a cap."""

import faulthandler
import resource
import signal
import sys
import time
from pathlib import Path

import pytest

CPU_SECONDS = 30
MEMORY = 1 << 30


def memory_in_use():
    """None where the system has no such cap, as on macOS."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmData")), None)


@pytest.fixture(autouse=True)
def capped():
    """Past the memory, allocation fails. Past the time, the process ends with a traceback."""
    caps = {resource.RLIMIT_CPU: int(time.process_time()) + CPU_SECONDS}
    if in_use := memory_in_use():
        caps[resource.RLIMIT_DATA] = in_use + MEMORY
    before = {kind: resource.getrlimit(kind) for kind in caps}
    faulthandler.register(signal.SIGXCPU, sys.__stderr__, chain=True)
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, before[kind][1]))
    yield
    for kind, limits in before.items():
        resource.setrlimit(kind, limits)
    faulthandler.unregister(signal.SIGXCPU)
