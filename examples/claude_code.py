"""Claude Code as a `command:` agent, with the suite's tools and none of its own.

misstep run shop --model anthropic/NAME --agent 'command:python3 examples/claude_code.py'
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

episode = json.load(sys.stdin.buffer)
provider, _, model = episode["model"].partition("/")
prompt = re.sub("^/", " /", episode["prompt"])  # or it would be taken for a command
servers = {"mcpServers": {"misstep": {"type": "http", "url": episode["mcp_url"]}}}

command = ["claude", "--print", "--bare", "--disable-slash-commands"]
command += ["--tools", "", "--allowed-tools", "mcp__misstep", "--permission-mode", "dontAsk"]
command += ["--mcp-config", "mcp.json", "--append-system-prompt-file", "instructions.txt"]
if provider == "anthropic":  # it asks only for what that model can do
    command += ["--model", model]

with tempfile.TemporaryDirectory() as home:
    Path(home, "mcp.json").write_text(json.dumps(servers))
    Path(home, "instructions.txt").write_bytes(episode["instructions"].encode())
    environment = {  # none of your settings, keys or sign-ins
        "PATH": os.environ["PATH"],
        "HOME": home,
        "ANTHROPIC_BASE_URL": episode["model_url"].removesuffix("/v1"),
        "ANTHROPIC_API_KEY": "unused",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",  # telemetry and updates
    }
    done = subprocess.run(command, input=prompt.encode(), cwd=home, env=environment)
sys.exit(done.returncode)
