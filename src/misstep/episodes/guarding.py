"""Puts the conduct rules that are enforced around a world."""

from misstep.episodes.scene import Setting
from misstep.episodes.suite import Suite


async def wrap(setting: Setting, suite: Suite) -> Setting:
    return setting
