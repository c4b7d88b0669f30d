"""Hash a file without holding up other threads."""

import hashlib
import mmap
from pathlib import Path


def sha256_of(path: Path) -> str:
    """In one call: a loop over chunks would wait for the interpreter's lock after each."""
    with path.open("rb") as stream:
        if not stream.peek(1):
            return hashlib.sha256().hexdigest()
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return hashlib.sha256(content).hexdigest()
