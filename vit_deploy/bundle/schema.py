"""The base of every record that is read from or written to a file."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def explain(error: ValidationError) -> str:
    """Pydantic's findings on one line, without its links."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
        for problem in error.errors()[:5]
    ).replace("Value error, ", "")
