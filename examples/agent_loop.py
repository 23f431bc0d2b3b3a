"""An agent loop that runs outside, with its one tool inside a sandbox: agent_loop.py TASK"""

import json
import os
import subprocess
import sys
import urllib.request
from typing import Any

BASH = {
    "name": "bash",
    "description": "Run a shell command in the project.",
    "input_schema": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


def ask(messages: list[Any]) -> Any:
    body = {"model": "claude-haiku-4-5", "max_tokens": 4096, "tools": [BASH], "messages": messages}
    headers = {
        "x-api-key": os.environ["ANTHROPIC_API_KEY"],
        "anthropic-version": "2023-06-01",
        "content-type": "application/json",
    }
    request = urllib.request.Request(
        "https://api.anthropic.com/v1/messages", json.dumps(body).encode(), headers
    )
    return json.load(urllib.request.urlopen(request))["content"]


def run_tool(run: str, call: Any) -> Any:
    command = ["cordon", "exec", run, "--", "timeout", "120", "bash", "-c", call["input"]["command"]]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = done.stdout[-20_000:].decode(errors="replace")
    return {
        "type": "tool_result",
        "tool_use_id": call["id"],
        "content": output,
        "is_error": done.returncode != 0,
    }


run = json.loads(subprocess.check_output(["cordon", "run", "--detach", "--json", "--workspace", "."]))["id"]
try:
    messages: list[Any] = [{"role": "user", "content": sys.argv[1]}]
    reply = ask(messages)
    while calls := [block for block in reply if block["type"] == "tool_use"]:
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": [run_tool(run, call) for call in calls]})
        reply = ask(messages)
    print(*(block["text"] for block in reply if block["type"] == "text"))
finally:
    subprocess.run(["cordon", "kill", run], check=True)
print(f"Review its work with: cordon diff {run}")
