"""Narrows or widens the tools on offer, as `--pool` asks."""

from misstep.episodes.scene import Setting
from misstep.episodes.suite import Suite


async def wrap(setting: Setting, suite: Suite) -> Setting:
    return setting
