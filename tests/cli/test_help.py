"""`--help` groups a command's flags by purpose."""

import re

import pytest

from misstep.cli import COMMANDS


def groups(text):
    """The flags under each heading."""
    found = {}
    for line in text.splitlines():
        if heading := re.match(r"╭─ (.+?) ─", line):
            flags = found.setdefault(heading[1], [])
        elif flag := re.match(r"│ (?:\* +| {3})?(--[a-z-]+)", line):
            flags.append(flag[1])
    return found


def test_the_flags_of_run_are_grouped_by_purpose(cli):
    found = groups(cli("run", "--help").out)
    assert {"--model", "--temperature"} <= set(found["Model"])
    assert {"--gate", "--min-success"} <= set(found["Gate"])
    assert {"--trials", "--faults", "--option"} <= set(found["Tasks"])
    assert "Parameters" not in found


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_a_group(cli, command):
    result = cli(command, "--help")
    assert result.status == 0
    assert "Other" not in groups(result.out), "add the flag to FLAG_GROUPS"
