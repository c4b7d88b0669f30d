"""Connect to a Ray cluster, or start a private one."""

import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from vit_deploy.errors import InputError, UnavailableError
from vit_deploy.runtime.threads import thread_count

_SECONDS_TO_CONNECT = 10


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """None takes the program's own connection."""
    import ray

    if ray.is_initialized() != (address is None):
        raise InputError("Give a Ray address or call ray.init() first, but not both.")
    if address is None:
        yield
        return
    own: dict[str, Any] = (
        {"include_dashboard": False, "num_cpus": thread_count()} if address == "local" else {}
    )
    with private() if own else contextlib.nullcontext():
        try:
            _knock(address)
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **own)
        except (OSError, ValueError, RuntimeError) as error:
            raise UnavailableError(
                f"Cannot reach Ray at {address} ({error}). Check `ray status`, or give --ray local."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def private() -> Iterator[None]:
    """A cluster that starts in this block stays on loopback, and calls nobody.

    Even with the dashboard and usage reporting off, Ray would start the dashboard's process, and
    that asks cloud metadata servers where it runs.
    """
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, settings),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False, create=True),
        mock.patch("ray._private.node.Node.start_api_server", create=True),
    ):
        yield


def _knock(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    if address.startswith("ray://"):
        raise ValueError("Ray Data needs the head's own host:port, not that of Ray Client")
    if address not in ("local", "auto"):
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), _SECONDS_TO_CONNECT).close()
