"""What a user installs holds everything that the bundled suites need."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).resolve().parents[2]

# Imports the unpacked wheel, and not the checkout, then runs a command.
LAUNCH = """
import sys; sys.path.insert(0, "installed")
import misstep.cli
assert "installed" in misstep.cli.__file__
sys.exit(misstep.cli.main())
"""


def test_the_wheel_runs_the_bundled_suites_outside_the_checkout():
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(Path.cwd()), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert {"misstep/py.typed", "misstep/suite.schema.json"} <= set(archive.namelist())
        archive.extractall("installed")
    misstep = [sys.executable, "-c", LAUNCH]
    subprocess.run([*misstep, "init", "mine"], check=True)
    for suite in ("shop", "maze", "workflows", "mine"):
        flags = ["--agent", "reference", "--limit", "3", "--out", f"{suite}.db", "--json"]
        summary = json.loads(subprocess.check_output([*misstep, "run", suite, *flags]))
        assert summary["episodes"]["passed"] == 3
    subprocess.run([*misstep, "report", "shop.db", "--html", "shop.html"], check=True)
    assert Path("shop.html").stat().st_size > 100_000  # it holds the viewer itself


def test_completion_scripts_know_the_commands_and_their_options(cli):
    script = cli("completion", "bash").out
    assert all(word in script for word in ("compare", "--max-steps"))
    registered = subprocess.check_output(["bash"], input=f"{script}complete -p misstep", text=True)
    assert "-o default" in registered  # so that a suite's path completes too
