import os

# An entry may fall back. Each test records what did, and the report counts those entries apart.
os.environ["MYDEV_FALLBACK"] = "silent"

import torch_mydev  # noqa: F401
from known_failures import mark_known_failures


def pytest_addoption(parser):
    parser.addoption("--ops", default="", help="a regular expression that the entries' names must match from the start")
    parser.addoption("--dtypes", default="float32", help="names of dtypes, with commas between")
    parser.addoption("--share", type=float, default=1, help="run only this share of the entries, a seeded choice")


def pytest_collection_modifyitems(items):
    mark_known_failures(items)
