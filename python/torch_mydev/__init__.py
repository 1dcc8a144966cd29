"""Importing this package adds the device "mydev" to PyTorch. The engine starts at the device's first use.

`cmake_prefix_path` is the folder in which CMake finds the C++ package.
"""

from pathlib import Path

from torch_mydev_autoload import is_on as _is_on

from torch_mydev import _registration

__all__ = ["cmake_prefix_path", "compare", "distribute", "interop", "patch_libraries", "redirect_cuda", "sim"]
__version__ = "0.1.0"

cmake_prefix_path = str(Path(__file__).parent / "share" / "cmake")

_registration.register()

# These need the compiled library, which register() loads once it knows that is safe.
from torch_mydev import distribute, interop, sim, triton  # noqa: E402
from torch_mydev._compare import compare  # noqa: E402
from torch_mydev.libraries import patch_libraries  # noqa: E402
from torch_mydev.redirect import redirect_cuda  # noqa: E402

triton.register()

if _is_on("MYDEV_REDIRECT_CUDA"):
    redirect_cuda()
else:
    _registration.warn_beside_cuda()
