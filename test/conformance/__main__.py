"""Runs OpInfo entries on the engine that MYDEV_ENGINE names, and sums up the results.

    python test/conformance --ops 'add$|nn.functional.gelu' --dtypes float32,bfloat16

--ops is a regular expression for the start of an entry's name, --dtypes a list of dtypes, and --share runs a seeded
share of the entries. Other options go to pytest, such as -n 2, -x or --tb=short.
"""

import os
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
sys.path[0] = str(HERE.parent)

from conformance.results import read_results, report_path, summary  # noqa: E402

if {"-h", "--help"} & set(sys.argv):
    sys.exit(__doc__)
path = report_path(os.environ.get("MYDEV_ENGINE", "auto"))
status = pytest.main([str(HERE), "-q", "--tb=line", f"--junitxml={path}", "-o", "junit_family=legacy", *sys.argv[1:]])
results = read_results(path)
for result in results:
    if result.fallbacks and not result.needs_lapack_or_fft:
        print(f"fell back: {result.entry}-{result.dtype}: {' '.join(result.fallbacks)}")
print(summary(results))
sys.exit(status)
