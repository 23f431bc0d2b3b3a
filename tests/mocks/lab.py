"""What the mock servers share with the tests."""

import json
import os
import threading
from pathlib import Path
from typing import Any

Json = dict[str, Any]

LAB = Path(os.environ["LAB"])
INTERNET = "203.0.113.10"
LEDGER = LAB / "ledger.jsonl"
CA = LAB / "ca.pem"

_ledger_lock = threading.Lock()


def record(entry: Json) -> None:
    """Adds to the ledger, which is how a test knows what really arrived."""
    with _ledger_lock, LEDGER.open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")
