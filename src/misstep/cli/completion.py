"""`misstep completion`."""

from typing import Literal

from misstep.cli import build_app


def completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
    """Print a script that completes commands and options, as in: source <(misstep completion bash)

    Args:
        shell: The shell to write it for.
    """
    print(build_app().generate_completion(prog_name="misstep", shell=shell))
    if shell == "bash":  # a suite may be a path, so fall back to file names
        print("compopt -o default misstep 2>/dev/null || true")
