"""Reading other libraries' configs: each value is understood, or refused by name."""

import re
from collections.abc import Mapping
from typing import Any

from vit_deploy.errors import SourceError

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


def understood[T](key: str, value: Any, meanings: Mapping[Any, T]) -> T:
    if value not in list(meanings):
        known = ", ".join(str(name) for name in meanings if name is not None)
        raise SourceError(f"The model's {key} = {value!r} is not supported; it may be: {known}.")
    return meanings[value]


def refuse_unknown(config: Mapping[str, Any], known: str, where: str) -> None:
    """`known` holds patterns separated by white space. A key that is switched off is harmless."""
    pattern = re.compile("|".join(known.split()))
    unknown = [f"{k} = {v!r:.60}" for k, v in config.items() if v and not pattern.fullmatch(k)]
    if unknown:
        raise SourceError(
            f"{where} sets {', '.join(unknown)}, which is not supported. If that does not change "
            "what the model computes, remove it from a local copy of the file."
        )


def pair(value: Any) -> tuple[int, int]:
    first, second = (value, value) if isinstance(value, int) else value
    return int(first), int(second)
