"""`pytest --mydev=ENGINE`. pytest imports this in every run, so without the option it imports and does nothing."""

from __future__ import annotations  # pytest 6 lacks these names.

import importlib
import os

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--mydev", choices=("host", "sim", "cuda"), help='run with "cuda" meaning mydev, on this engine')


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may ask for a GPU as soon as it is imported."""
    if engine := early_config.known_args_namespace.mydev:
        os.environ.update(MYDEV_ENGINE=engine, MYDEV_REDIRECT_CUDA="1")
        importlib.import_module("torch_mydev").redirect_cuda()


def pytest_report_header(config: pytest.Config) -> str | None:
    engine = config.getoption("mydev")
    return engine and f'"cuda" is redirected to mydev\'s {engine} engine'
