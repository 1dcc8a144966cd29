"""Prints each failure at once, and replaces a worker whose device a kernel has crashed."""

import os
import sys

import pytest

_failed: set[str] = set()
_IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        _failed.add(report.nodeid)
        pytest_collectreport(report)


def pytest_collectreport(report: pytest.TestReport | pytest.CollectReport) -> None:
    if report.failed and not _IS_WORKER:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", file=sys.__stdout__, flush=True)


def pytest_runtest_logfinish(nodeid: str) -> None:
    if not (_IS_WORKER and nodeid in _failed):
        return
    import torch

    try:
        torch.mydev.synchronize()
    except RuntimeError as error:
        # Every later test of this process would fail too. xdist starts another, and gives it those tests.
        if "until the process ends" in str(error):
            os._exit(1)
