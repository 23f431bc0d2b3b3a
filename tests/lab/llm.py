"""Calls to the LLM door, made with curl from inside a live run."""

import json
import shlex
from dataclasses import dataclass

MESSAGE = {"model": "claude-haiku-4-5", "max_tokens": 100, "messages": [{"role": "user", "content": "hi"}]}

OPENAI = {"base": "$OPENAI_BASE_URL", "auth": "Authorization: Bearer $OPENAI_API_KEY"}
CHAT = {"model": "gpt-5", "messages": [{"role": "user", "content": "hi"}]}
RESPONSE = {"model": "gpt-5", "input": "hi"}


@dataclass
class Answer:
    status: int
    headers: str
    body: str
    curl_status: int

    @property
    def error(self):
        return json.loads(self.body)["error"]


def curl(
    path="/v1/messages",
    body=MESSAGE,
    auth="x-api-key: $ANTHROPIC_API_KEY",
    options="",
    base="$ANTHROPIC_BASE_URL",
    times=1,
    **behaviour,
):
    """The shell command. `behaviour` is for the mock."""
    data = (
        "" if body is None else "--json " + shlex.quote(body if isinstance(body, str) else json.dumps(body))
    )
    mock = shlex.quote("x-stainless-mock: " + json.dumps(behaviour))
    urls = f' "{base}"{shlex.quote(path)}' * times
    return f'curl -sN --path-as-is -H "{auth}" -H {mock} {data} {options}{urls}'


def ask(run, *arguments, **options):
    head, _, body = (run.sh(curl(*arguments, **options) + " -i") + "\r\n\r\n").partition("\r\n\r\n")
    return Answer(int(head.split()[1]), head.lower(), body.strip(), run.status)
