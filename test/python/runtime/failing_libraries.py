"""The driver and NVRTC behind a library that asks Python, before each call, whether it should fail."""

import collections
import ctypes
import os
import re
import subprocess
from pathlib import Path

HEADERS = Path(__file__).parents[3] / "csrc/cuda/driver"
# They describe a failure, and the product carries on without their text.
DESCRIBERS = {"cuGetErrorName", "cuGetErrorString", "nvrtcGetErrorString"}
CUDA_ERROR_UNKNOWN, NVRTC_ERROR_INTERNAL_ERROR = 999, 11

# Every argument is an integer or a pointer, and cuLaunchKernel has the most, so one signature forwards them all.
FORWARDER = """
#define _GNU_SOURCE
#include <dlfcn.h>
int (*hook)(const char*);
#define FORWARD(name)                                                                                 \\
  int name(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) { \\
    const int error = hook ? hook(#name) : 0;                                                         \\
    return error ? error : ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f, g, h, i, j, k); \\
  }
"""


def build(folder, driver, nvrtc):
    """Returns the path of a library that stands in front of every function that the product binds."""
    names = re.findall(r"X\(\w+, (cu\w+)\)", (HEADERS / "driver_api.h").read_text())
    names += [f"nvrtc{name}" for name in re.findall(r"\bX\((\w+)\)", (HEADERS / "nvrtc_library.h").read_text())]
    source = FORWARDER + "".join(f"FORWARD({name})\n" for name in names if name not in DESCRIBERS)
    path = folder / "libcuda.so.1"
    linked = ["-Wl,--no-as-needed,-soname,libcuda.so.1", driver, nvrtc, "-ldl"]
    linked += [f"-Wl,-rpath,{Path(library).parent}" for library in (driver, nvrtc)]
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", *linked], input=source.encode(), check=True
    )
    for builtins in Path(nvrtc).parent.glob("libnvrtc-builtins.so.*"):
        (folder / builtins.name).symlink_to(builtins)
    return path


class Injector:
    """Fails one call in each attempt: the first that has not failed before in the same place."""

    def __init__(self, path):
        self.passed = collections.Counter()
        self.failed = collections.Counter()
        self.spares = lambda name: False
        self.victim = None
        self._armed = False
        self._tried = set()
        self._in_attempt = collections.Counter()
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(self._decide)
        self._hook = ctypes.c_void_p.in_dll(ctypes.CDLL(path), "hook")
        self._hook.value = ctypes.cast(self._callback, ctypes.c_void_p).value
        os.environ.update(MYDEV_ENGINE="cuda", MYDEV_NVRTC_PATH=path)

    def kernels_loaded(self):
        return self.passed["cuFuncSetAttribute"]

    def _decide(self, symbol):
        name = re.sub(r"_v\d$", "", symbol.decode())
        # A loaded kernel stays loaded, so the calls of the next attempt are other calls.
        place = (self.kernels_loaded(), name)
        self._in_attempt[place] += 1
        call = (*place, self._in_attempt[place])
        # The work goes on when a program cannot be destroyed, and would get past its kernel's other calls.
        may_fail = self._armed and self.victim in (None, "nvrtcDestroyProgram")
        if may_fail and call not in self._tried and not self.spares(name):
            self._tried.add(call)
            self.victim = name
            self.failed[name] += 1
            return NVRTC_ERROR_INTERNAL_ERROR if name.startswith("nvrtc") else CUDA_ERROR_UNKNOWN
        self.passed[name] += 1
        return 0

    def attempts(self, work):
        """Runs `work` until no call is left to fail. Yields the failed call's name, and the result or the message."""
        self._tried.clear()
        while True:
            self._in_attempt.clear()
            self.victim, self._armed = None, True
            try:
                outcome = work()
            except RuntimeError as error:
                outcome = str(error)
            self._armed = False
            if self.victim is None:
                assert not isinstance(outcome, str), outcome
                return
            yield self.victim, outcome

    def live(self, create, destroy):
        """How many objects the product holds. One that it tried to destroy counts as gone."""
        return self.passed[create] - self.passed[destroy] - self.failed[destroy]

    def close(self):
        self._hook.value = None
