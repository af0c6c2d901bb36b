"""The advice on how to settle what is unclear in a run."""

import shlex
from pathlib import Path

from misstep.core.values import counted
from misstep.runner.runfile import is_run_file


def settle_command(run: Path | str) -> str:
    """Return the command that settles a run's unclear episodes, but for the model's name."""
    return shlex.join(["misstep", "grade", str(run), "--judge-model", "MODEL"])


def as_sentence(text: str) -> str:
    """Add a full stop, unless the text ends with the command, which is there to be pasted."""
    return text if text.endswith("--judge-model MODEL") else f"{text}."


def how_to_settle(path: str) -> str:
    """Return what settles the unclear episodes of a run file or a baseline file."""
    if is_run_file(Path(path)):
        return f"settle them with: {settle_command(path)}"
    return f"save {path} again from its run, after: {settle_command('RUN')}"


def unclear_conduct_statement(path: str, episodes: int) -> str:
    """Return one sentence with the episodes whose conduct is unclear, and what settles them."""
    count = counted(episodes, "episode")
    return f"{path} has {count} whose conduct no plain rule can read; {how_to_settle(path)}"


def unclear_rule_statement(path: str, which: str) -> str:
    """Return what settles a rule in episodes that failed anyway, of which no reader is asked."""
    return f"in {path}, {which} have an unclear rule; settle those with a mark, in `misstep view`"
