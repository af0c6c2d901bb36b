"""The action's first step: run the suite, gate it, and write the reports and the job summary.

The gate's status is an output, and not this script's own, so that the later steps run too.
"""

import hashlib
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

BAD_INPUT = 2
CANNOT_TELL = 3

# The comparison that follows a `resume` takes only gate-args, and would pass without these.
_GATE_FLAG = re.compile(r"--(margin|min-(task-)?success|max-category|max-forbidden)(=|$)")
_NO_RESULT = (
    "## Gate did not run\n\nMisstep stopped with status {}, before it could judge this commit. "
    "The job's log says why.\n"
)


def misstep(*words: str | Path) -> tuple[int, bytes]:
    """Run a command, and return its status and its output. Its messages go to the job's log."""
    done = subprocess.run(["misstep", *words], stdout=subprocess.PIPE, check=False)
    return done.returncode, done.stdout


def run_and_gate(folder: Path) -> tuple[int, bytes]:
    """Return the gate's status and its comment. Episodes that errored get one more try."""
    suite, baseline = _input("SUITE"), _input("BASELINE")
    if not (suite and baseline):
        raise ValueError("give the inputs `suite` and `baseline`")
    run_args = shlex.split(_input("RUN_ARGS"))
    if misplaced := next((w for w in run_args if _GATE_FLAG.match(w.replace("_", "-"))), None):
        raise ValueError(f"{misplaced} belongs in gate-args, not in run-args")
    gate = ["--gate", "--markdown", *shlex.split(_input("GATE_ARGS"))]
    own = [f"--label={_input('LABEL')}", f"--out={folder / 'run.db'}", f"--baseline={baseline}"]
    status, comment = misstep("run", suite, *own, *run_args, *gate)
    if status != CANNOT_TELL or not (runs := _runs(folder)):
        return status, comment
    for run in runs:
        misstep("resume", run)
    return misstep("compare", baseline, *runs, *gate)


def write_reports(runs: Sequence[Path], baseline: str, folder: Path) -> None:
    """Write the viewer as one page, and the comparison as JUnit."""
    misstep("report", *runs, "--html", folder / "report.html")
    gate = ["--gate", "--junit", *shlex.split(_input("GATE_ARGS"))]
    if junit := misstep("compare", baseline, *runs, *gate)[1]:
        (folder / "junit.xml").write_bytes(junit)


def name_of(key: str) -> str:
    """Return a name for a key's comment and artifact, which no other key has."""
    words = re.findall("[A-Za-z0-9]+", key[:60])
    return "-".join(["misstep", *words, hashlib.sha256(key.encode()).hexdigest()[:8]])


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="misstep-", dir=os.environ["RUNNER_TEMP"]))
    try:
        status, comment = run_and_gate(folder)
    except (ValueError, FileNotFoundError) as error:  # a bad input, or Misstep is not installed
        print(f"::error::Misstep could not start: {str(error)!r}")
        status, comment = BAD_INPUT, b""
    if not comment:  # an earlier commit's comment must not stand for this one
        status = status or BAD_INPUT
        comment = _NO_RESULT.format(status).encode()
    elif runs := _runs(folder):
        write_reports(runs, _input("BASELINE"), folder)
    (folder / "comment.md").write_bytes(comment)
    _append("GITHUB_STEP_SUMMARY", comment)
    name = name_of(_input("KEY") or _input("SUITE"))
    _append("GITHUB_OUTPUT", f"status={status}\nfolder={folder}\nname={name}\n".encode())


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name}", "").strip()


def _runs(folder: Path) -> list[Path]:
    return sorted(folder.glob("run*.db"))


def _append(variable: str, data: bytes) -> None:
    with Path(os.environ[variable]).open("ab") as file:
        file.write(data)


if __name__ == "__main__":
    main()
