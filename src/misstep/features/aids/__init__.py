"""Aids for the built-in agents, such as retries and a working memory, chosen by `-o aids=…`.

An aid is a subclass of `base.Aid`, in `tool_aids` or `result_aids`, and `registry` lists them all.
None of those modules is imported by a run without aids.
"""

from typing import Annotated

from msgspec import Meta

from misstep.agents.base import EpisodeHandle
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.features.base import Feature, RunningEpisode


class AidOptions(Options, frozen=True):
    """The option that turns aids on."""

    aids: Annotated[
        tuple[str, ...],
        Meta(description="Aids for a built-in agent: all, names such as retry, or A1 to A11."),
    ] = ("none",)

    def __post_init__(self) -> None:
        if self.are_on:
            from misstep.features.aids.registry import check_names

            check_names(self.aids)

    @property
    def are_on(self) -> bool:
        return len(self.aids) != 1 or self.aids[0].lower() not in ("none", "off")


def _check_agent(settings: Settings) -> None:
    if (options := AidOptions.of(settings.options)).are_on:
        from misstep.features.aids.registry import check_agent

        check_agent(options.aids, settings.agent)


async def _add_aids(handle: EpisodeHandle, episode: RunningEpisode) -> EpisodeHandle:
    if not (options := AidOptions.of(handle.settings.options)).are_on:
        return handle
    from misstep.features.aids.registry import with_aids

    return await with_aids(options.aids, handle, episode)


AIDS = Feature(options=AidOptions, check=_check_agent, wrap_agent=_add_aids)
