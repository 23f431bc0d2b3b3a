"""Starts every mock, prints the environment that a client needs, and closes stdout."""

import os
import signal
import sys

from . import anthropic, certificates, resolver
from .lab import CA, INTERNET, LEDGER
from .web import Server, Site


def site_for(_host: str) -> Site:
    return anthropic.serve


def main() -> None:
    LEDGER.touch(mode=0o600)
    certificates.make_authority()
    resolver.start()
    Server((INTERNET, 443), site_for, tls=True).start()
    print(f"SSL_CERT_FILE={CA}\nANTHROPIC_API_KEY={anthropic.KEY}", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    signal.pause()


main()
