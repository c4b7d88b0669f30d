"""How often the latency gate is right: a bundle against itself, and against a slowed copy."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir

import vit_deploy
from vit_deploy.bundle.reader import Bundle
from vit_deploy.bundle.writer import fingerprint, write_manifest
from vit_deploy.graph import Builder, save, tidy

WIDTH = 256
MOST_ADJUSTMENTS = 10


def slow_down(original: Bundle, copy: Path, name: str, products: int) -> None:
    """Add float matmuls whose result is multiplied by zero, so the answers stay."""
    variant = original.variant(name)
    model = ir.load(original.graph(variant))
    op, (output,) = Builder(model.graph, "ballast"), model.graph.outputs
    x = op("Expand", op("ReduceMean", output), np.array([WIDTH, WIDTH]))
    identity = op.constant(np.eye(WIDTH, dtype=np.float32))
    for _ in range(products):
        x = op("MatMul", x, identity)
    slowed = op("Add", output, op("Mul", op("ReduceMax", x), np.float32(0)))
    slowed.type, slowed.shape = output.type, output.shape
    slowed.name, output.name = output.name, "unslowed"
    model.graph.outputs[0] = slowed
    save(tidy(model), copy / variant.graph)
    files = original.manifest.files | {variant.graph: fingerprint(copy / variant.graph)}
    write_manifest(copy, original.manifest.model_copy(update={"files": files}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--variant", default="int8")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--slowdown", type=float, default=0.25)
    arguments = parser.parse_args()
    original = Bundle(arguments.bundle)

    def gate(folder: Path):
        return vit_deploy.compare_speed(folder, original.folder, variants=[arguments.variant])

    with tempfile.TemporaryDirectory() as scratch:
        copy, products = shutil.copytree(original.folder, Path(scratch, "slowed")), 40
        for _ in range(MOST_ADJUSTMENTS):
            slow_down(original, copy, arguments.variant, products)
            found = gate(copy).pairs[0].slowdown
            if abs(found - arguments.slowdown) < 0.01:
                break
            products = round(products * arguments.slowdown / max(found, 0.02))
        for title, folder in (("a slowed copy", copy), ("itself", original.folder)):
            results = [gate(folder) for _ in range(arguments.runs)]
            changes = [result.pairs[0].slowdown for result in results]
            print(
                f"Against {title}: passed {sum(result.passed for result in results)} of "
                f"{len(results)}; measured {min(changes):+.1%} to {max(changes):+.1%}"
            )


if __name__ == "__main__":
    main()
