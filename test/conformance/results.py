"""Reads the outcome of a conformance run from pytest's report."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree


@dataclass
class Result:
    entry: str
    dtype: str
    passed: bool
    fallbacks: list[str]


def report_path(engine, compiled=False):
    return Path(__file__).parents[2] / "reports" / f"{'compiled' if compiled else 'conformance'}-{engine}.xml"


def read_results(path):
    results = []
    for case in ElementTree.parse(path).iter("testcase"):
        if name := re.fullmatch(r"test_entry\[(.*)-(\w+)\]", case.get("name")):
            passed = not any(child.tag in ("failure", "error", "skipped") for child in case)
            fallbacks = " ".join(field.get("value") for field in case.iter("property")).split()
            results.append(Result(*name.groups(), passed, fallbacks))
    return results


def compiled_summary(path):
    cases = list(ElementTree.parse(path).iter("testcase"))
    counted = [case for case in cases if case.find("skipped[@type='pytest.skip']") is None]
    passed = share(counted, lambda case: not any(child.tag in ("failure", "error", "skipped") for child in case))
    return (
        f"Under `torch.compile`, {passed} of {len(counted)} entries pass. Another {len(cases) - len(counted)} fail "
        "with Inductor on the CPU too."
    )


def share(results, condition):
    count = sum(map(condition, results))
    return f"{count} ({count / max(len(results), 1):.1%})"


def summary(results):
    """A Markdown table with a row for each dtype."""

    def on_kernels(result):
        return result.passed and not result.fallbacks

    rows = ["| dtype | Entries | Pass | Pass with no fallback |", "|---" * 4 + "|"]
    for dtype in dict.fromkeys(result.dtype for result in results):
        own = [result for result in results if result.dtype == dtype]
        cells = [dtype, len(own), share(own, lambda r: r.passed), share(own, on_kernels)]
        rows.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(rows)
