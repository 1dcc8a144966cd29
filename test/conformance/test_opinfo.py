import random
import re
from collections import Counter

import torch

from conformance.checks import check_entry
from conformance.samples import entries

FLOAT32_SAMPLES = 24
OTHER_SAMPLES = 6


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    cases = {
        f"{op.full_name}-{name}": (op, getattr(torch, name))
        for name in option("dtypes").split(",")
        for op in entries(getattr(torch, name))
        if re.match(option("ops"), op.full_name)
    }
    chosen = [name for name in cases if random.Random(name).random() < option("share")]
    metafunc.parametrize(("op", "dtype"), [cases[name] for name in chosen], ids=chosen)


def test_entry(op, dtype, record_property):
    before = Counter(torch.mydev.fallback_counts())
    try:
        check_entry(op, dtype, FLOAT32_SAMPLES if dtype == torch.float32 else OTHER_SAMPLES)
    finally:
        record_property("fallbacks", " ".join(sorted(Counter(torch.mydev.fallback_counts()) - before)))
