"""The lab's certificate authority."""

import ssl
import subprocess
from functools import cache

from .lab import CA, LAB

KEYS = LAB / "keys"


def _issue(name: str, certificate: str, *options: str) -> None:
    KEYS.mkdir(mode=0o700, exist_ok=True)
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", "-days", "2", *key, "-out", certificate, *options]
    subprocess.run(command, cwd=KEYS, check=True, capture_output=True)


def make_authority() -> None:
    _issue("ca", str(CA), "-subj", "/CN=Cordon lab CA", "-addext", "keyUsage=critical,keyCertSign")


@cache
def server_context(host: str) -> ssl.SSLContext:
    """A good certificate for any host, except for the two whose names say what is wrong with theirs."""
    signer = [] if host == "self-signed.test" else ["-CA", str(CA), "-CAkey", "ca.key"]
    names = "subjectAltName=DNS:" + ("other.test" if host == "wrong-name.test" else host)
    leaf = ["-subj", "/CN=lab", "-addext", names, "-addext", "basicConstraints=CA:FALSE"]
    _issue(host, f"{host}.pem", *leaf, *signer)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(KEYS / f"{host}.pem", KEYS / f"{host}.key")
    return context
