"""Runs OpInfo entries on the engine that MYDEV_ENGINE names, and sums up the results.

    python test/conformance --ops 'add$|nn.functional.gelu' --dtypes float32,bfloat16

--ops is a regular expression for the start of an entry's name, --dtypes a list of dtypes, and --share runs a seeded
share of the entries. --compiled runs each float32 entry under torch.compile instead.
Other options go to pytest, such as -n 2, -x or --tb=short.
"""

import os
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
sys.path[0] = str(HERE.parent)

from conformance.results import compiled_summary, read_results, report_path, summary  # noqa: E402

if {"-h", "--help"} & set(sys.argv):
    sys.exit(__doc__)
compiled = "--compiled" in sys.argv
path = report_path(os.environ.get("MYDEV_ENGINE", "auto"), compiled)
tests = HERE / ("test_compiled.py" if compiled else "test_opinfo.py")
options = [option for option in sys.argv[1:] if option != "--compiled"]
status = pytest.main([str(tests), "-q", "--tb=line", f"--junitxml={path}", "-o", "junit_family=legacy", *options])
if status == 0 and not (compiled or read_results(path)):
    sys.exit("No entry of OpInfo matches. --ops takes the start of a name, such as nn.functional.gelu.")
if compiled:
    print(compiled_summary(path))
else:
    results = read_results(path)
    for result in results:
        if result.fallbacks:
            print(f"fell back: {result.entry}-{result.dtype}: {' '.join(result.fallbacks)}")
    print(summary(results))
sys.exit(status)
