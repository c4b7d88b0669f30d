"""Assertions for a team's own pytest suite."""

from typing import Any

import vit_deploy
from vit_deploy.bundle.reader import PathLike
from vit_deploy.measure.checks import Verification
from vit_deploy.measure.slowdown import Comparison


def assert_parity(bundle: PathLike, **options: Any) -> Verification:
    """Fail unless `vit_deploy.verify`, with these options, passes."""
    __tracebackhide__ = True
    result = vit_deploy.verify(bundle, **options)
    if not result.passed:
        raise AssertionError("\n".join([f"{bundle} failed verification.", *result.explain()]))
    return result


def assert_no_slowdown(bundle: PathLike, baseline: PathLike, **options: Any) -> Comparison:
    """Fail unless `vit_deploy.compare_speed`, with these options, passes."""
    __tracebackhide__ = True
    result = vit_deploy.compare_speed(bundle, baseline, **options)
    if not result.passed:
        slower = [pair.describe() for pair in result.pairs if pair.verdict == "slower"]
        raise AssertionError("\n".join([f"{bundle} is slower than {baseline}.", *slower]))
    return result
