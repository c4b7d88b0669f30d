"""Turn a missing optional library into the line that installs it."""

import contextlib
import json
from collections.abc import Iterator
from importlib import metadata

from vit_deploy.errors import UnavailableError


def install_line(extra: str) -> str:
    """Names the place that this copy came from, since the project is on no package index."""
    installed = next(iter(metadata.distributions(name="vit-deploy")), None)
    origin = json.loads((installed and installed.read_text("direct_url.json")) or "{}")
    if "url" not in origin:
        return f'pip install ".[{extra}]" (in a clone of vit-deploy)'
    url = origin["url"]
    if "vcs_info" in origin:  # an older pip, such as 23, refuses a git URL with no host
        url = f"git+{url}".replace("file:///", "file://localhost/")
    return f'pip install "vit-deploy[{extra}] @ {url}"'


@contextlib.contextmanager
def needs(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing). "
            f"Install it: {install_line(extra)}"
        ) from error
