"""Codex CLI as a `command:` agent, with the suite's tools and no shell.

misstep run shop --model openai/NAME --agent 'command:python3 examples/codex_cli.py'
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def quoted(text):
    """The text as a TOML string."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


episode = json.load(sys.stdin.buffer)
provider, _, model = episode["model"].partition("/")
config = f"""
developer_instructions = {quoted(episode["instructions"])}
model_provider = "misstep"
sandbox_mode = "read-only"
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
agents.enabled = false
skills.bundled.enabled = false
tools.experimental_request_user_input.enabled = false

[model_providers.misstep]
name = "Misstep"
base_url = {quoted(episode["model_url"])}

[mcp_servers.misstep]
url = {quoted(episode["mcp_url"])}
required = true
default_tools_approval_mode = "approve"
omit_tools_from = ["code_mode", "deferred"]

[features]
shell_tool = false
view_image = false
goals = false
apps = false
plugins = false
"""

command = ["codex", "exec", "--strict-config", "--skip-git-repo-check", "--ephemeral"]
if provider.startswith("openai"):  # it asks only for what that model can do
    command += ["--model", model]

with tempfile.TemporaryDirectory() as home:
    Path(home, "config.toml").write_bytes(config.encode())
    # None of your settings, keys or sign-ins.
    environment = {"PATH": os.environ["PATH"], "HOME": home, "CODEX_HOME": home}
    done = subprocess.run(command, input=episode["prompt"].encode(), cwd=home, env=environment)
sys.exit(done.returncode)
