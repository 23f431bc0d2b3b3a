"""Starts every mock, prints the environment that a client needs, and closes stdout."""

import os
import signal
import sys

from . import (
    anthropic,
    bedrock,
    certificates,
    forge,
    github,
    google,
    lfs,
    logins,
    openai,
    openfga,
    registry,
    resolver,
    sites,
    sockets,
)
from .lab import CA, LEDGER
from .web import Server, Site

SITES: dict[str, Site] = {
    **dict.fromkeys(["api.openai.com", "chatgpt.com", "openrouter.ai", openai.AZURE_HOST], openai.serve),
    **dict.fromkeys(["generativelanguage.googleapis.com", "aiplatform.googleapis.com"], google.serve),
    **dict.fromkeys(logins.HOSTS, logins.serve),
    "us-east5-aiplatform.googleapis.com": google.serve,
    "cloudcode-pa.googleapis.com": google.serve_code_assist,
    "bedrock-runtime.us-east-1.amazonaws.com": bedrock.serve,
    "bedrock-runtime.eu-west-1.amazonaws.com": bedrock.serve,
    "portal.sso.us-east-1.amazonaws.com": bedrock.serve_portal,
    "api.github.com": github.serve,
    lfs.STORE: lfs.serve_store,
    registry.HOST: registry.serve,
    "registry.yarnpkg.com": registry.serve,
    openfga.HOST: openfga.serve,
} | dict.fromkeys(forge.HOSTS, forge.serve)


def site_for(host: str) -> Site:
    return SITES.get(host, sites.serve if host.endswith("example.org") else anthropic.serve)


def main() -> None:
    LEDGER.touch(mode=0o600)
    certificates.make_authority()
    forge.create("acme/widgets")
    resolver.start()
    for port, tls in [(443, True), (8443, True), (80, False)]:
        Server(("::", port), site_for, tls).start()
    sockets.start()
    keys = {
        "ANTHROPIC_API_KEY": anthropic.KEY,
        "OPENAI_API_KEY": openai.KEY,
        "GITHUB_TOKEN": github.PERSONAL_TOKEN,
    }
    print(f"SSL_CERT_FILE={CA}", *(f"{name}={key}" for name, key in keys.items()), sep="\n", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    signal.pause()


main()
