"""A verification as JUnit XML and as Markdown. Labels and file names stay text in both."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from vit_deploy.measure.checks import Check, Verification

FIGURES = ("largest error", "worst cosine", "KL", "top-1 agreement", "top-5 agreement", "accuracy")
# GitHub cuts a comment off at 65,536 characters.
_MOST_CHANGES = 20
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def figures(check: Check) -> list[str]:
    """In the order of FIGURES; empty where one does not apply."""
    parity = dict(check.parity or {}) | {"top1": check.top1}
    forms = {
        "largest_error": ".2g",
        "worst_cosine": ".5f",
        "kl": ".2g",
        "agreement": ".1%",
        "top5_agreement": ".1%",
        "top1": ".1%",
    }
    return ["" if parity.get(n) is None else format(parity[n], form) for n, form in forms.items()]


def junit(result: Verification) -> str:
    checks = result.checks
    if not result.passed and not result.failures:
        checks = [*checks, Check.of("coverage", False, "no variant could be checked")]
    counts = {
        "tests": str(len(checks)),
        "failures": str(sum(check.status == "failed" for check in checks)),
        "errors": "0",
    }
    skipped = str(sum(check.status == "skipped" for check in checks))
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=result.source, skipped=skipped)
    for check in checks:
        group = ".".join(filter(None, ["vit-deploy", check.variant, check.backend]))
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=check.name)
        if check.status != "passed":
            tag = "failure" if check.status == "failed" else "skipped"
            outcome = ElementTree.SubElement(case, tag, message=check.detail)
            outcome.text = check.fault.describe() if check.fault else None
        lines = [f"{n}: {value}" for n, value in zip(FIGURES, figures(check), strict=True) if value]
        lines += [f"{each.image}: {each.reference} -> {each.found}" for each in check.changed]
        ElementTree.SubElement(case, "system-out").text = "\n".join([check.detail, *lines])
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}'


def markdown(result: Verification) -> str:
    parts = [
        f"### Parity {'passed' if result.passed else 'FAILED'}: {_text(result.source)}",
        _text(result.recommendation),
        "\n".join(f"- {_text(line)}" for line in result.explain()),
        _table(
            ("variant", "backend", "check", "result", *FIGURES, "detail"),
            (
                (c.variant or "", c.backend or "", c.name, c.status, *figures(c), c.detail)
                for c in result.checks
            ),
        ),
    ]
    for check in result.checks:
        if check.changed and (check.name == "images" or check.status == "failed"):
            rows = [(each.image, each.reference, each.found) for each in check.changed]
            shown = f" (the first {_MOST_CHANGES})" if len(rows) > _MOST_CHANGES else ""
            parts.append(f"**{_text(check.title)}**: {len(rows)} changed class{shown}")
            parts.append(_table(("image", "reference", "found"), rows[:_MOST_CHANGES]))
    return "\n\n".join(filter(None, parts))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(raw: str) -> str:
    """GitHub also reads `$`, `~`, `:`, `@` and `#` as markup."""
    one_line = " ".join(_NOT_IN_XML.sub("\ufffd", raw).split())
    return re.sub(r"([\\`*_\[\]<>|&!#$~@]|:(?=\S)|^[-+]|(?<=www)\.)", r"\\\1", one_line)
