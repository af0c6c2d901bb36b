"""Puts the faults of the task and of `--faults` around a world."""

from misstep.episodes.scene import Setting
from misstep.episodes.suite import Suite


async def wrap(setting: Setting, suite: Suite) -> Setting:
    return setting
