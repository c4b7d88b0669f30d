"""What a verification finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, computed_field

from vit_deploy.bundle.parity import Floats, Limit, OutputKind, Parity
from vit_deploy.bundle.schema import Record
from vit_deploy.measure.gates import judge

Status = Literal["passed", "failed", "skipped"]


class Change(Record):
    """An image whose best class differs from the reference's."""

    index: int
    image: str
    reference: str
    found: str


class Fault(Record):
    """Where a graph first departs from its reference."""

    description: str
    block: int | None = None
    layer: str | None = None
    block_errors: list[float] = Field(default_factory=list)
    """The relative error of the residual stream after each block."""

    def describe(self) -> str:
        errors = " ".join(f"{block}:{error:.2g}" for block, error in enumerate(self.block_errors))
        return (
            f"{self.description} Error after each block: {errors}" if errors else self.description
        )


class Check(Record):
    name: str
    status: Status
    detail: str
    variant: str | None = None
    backend: str | None = None
    parity: Parity | None = None
    top1: float | None = None
    reference_top1: float | None = None
    changed: list[Change] = Field(default_factory=list)
    fault: Fault | None = None

    @classmethod
    def of(cls, name: str, passed: bool, detail: str, **fields: Any) -> Check:
        return cls(name=name, status="passed" if passed else "failed", detail=detail, **fields)

    @property
    def title(self) -> str:
        subject = f"{self.variant} on {self.backend}: " if self.variant else ""
        return subject + self.name

    def but(self, **fields: Any) -> Check:
        return self.model_copy(update=fields)


class Verification(Record):
    source: str
    checks: list[Check]
    recommendation: str = ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        ran = any(check.variant and check.status == "passed" for check in self.checks)
        return ran and not self.failures

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status == "failed"]

    def explain(self) -> list[str]:
        """A line for each failure, and for its place if that is known."""
        return [
            line
            for check in self.failures
            for line in (f"{check.title}: {check.detail}", check.fault and check.fault.describe())
            if line
        ]


@dataclass(frozen=True)
class Expected:
    """The reference's outputs for some images."""

    outputs: Floats
    kind: OutputKind
    class_names: Sequence[str] | None
    files: Sequence[str] | None = None
    """None for the built-in probes."""
    labels: NDArray[Any] | None = None

    def check(self, name: str, found: Floats, limit: Limit) -> Check:
        images: Any = "user images" if self.files else "built-in probes"
        gate = judge(self.outputs, found, self.kind, limit, images, self.labels)
        return Check.of(
            name,
            gate.passed,
            gate.describe() if self.files else limit.describe(gate.parity),
            parity=gate.parity,
            top1=gate.top1,
            reference_top1=gate.reference_top1,
            changed=self._changes(found) if self.kind == "classes" else [],
        )

    def worst(self, found: Floats) -> int:
        """The image with the largest error; NaN counts as the largest."""
        return int(np.abs(found - self.outputs).max(axis=1).argmax())

    def _changes(self, found: Floats) -> list[Change]:
        names = self.class_names or range(found.shape[1])
        return [
            Change(
                index=n,
                image=self.files[n] if self.files else f"probe {n}",
                reference=str(names[before]),
                found=str(names[after]) if np.isfinite(found[n]).all() else "NaN",
            )
            for n, (before, after) in enumerate(
                zip(self.outputs.argmax(1), found.argmax(1), strict=True)
            )
            if before != after
        ]
