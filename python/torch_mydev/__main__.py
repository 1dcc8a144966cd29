"""`python -m torch_mydev`: what runs here and why, with a short self-test.

`python -m torch_mydev run SCRIPT ...` and `run -m MODULE ...` run a program with "cuda" meaning mydev.
`python -m torch_mydev bench` compares its speed with stock PyTorch's.
"""

import argparse
import collections
import json
import os
import platform
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NoReturn

import torch

import torch_mydev
from torch_mydev import _C, _bench, patches
from torch_mydev.device import devices, memory


def _gradient(x: torch.Tensor) -> torch.Tensor:
    leaf = x.clone().requires_grad_()
    return torch.autograd.grad((leaf * leaf).sum(), leaf)[0]


_SELF_TESTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "copy": lambda x: x.t().contiguous(),
    "elementwise": lambda x: x * x + 1,
    "reduction": lambda x: x.sum(1),
    "matrix product": lambda x: x @ x.t(),
    "gradient": _gradient,
}


def _run_self_test(compute: Callable[[torch.Tensor], torch.Tensor]) -> str:
    x = torch.linspace(-1, 1, 24 * 40).view(24, 40)
    try:
        torch.testing.assert_close(compute(x.to("mydev")).cpu(), compute(x), rtol=1e-3, atol=1e-3)
    except Exception as error:
        return f"FAILED: {error}"
    return "ok"


def _describe_device(index: int) -> str:
    properties = devices.get_device_properties(index)
    capability = f", sm_{properties.major}{properties.minor}" if properties.major else ""
    return f"{properties.name}{capability}, {memory.format_bytes(properties.total_memory)}"


def _describe_cache(folder: str) -> dict[str, Any]:
    sizes = [path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()] if folder else []
    return {"folder": folder or "none; set MYDEV_CACHE_DIR", "files": len(sizes), "bytes": sum(sizes)}


def _describe_patches(with_libraries: bool) -> list[dict[str, Any]]:
    # PyTorch's come first in any case: Inductor's patches enter the registry only when it is imported.
    patches.import_targets([entry for entry in patches.REGISTRY if entry.library == "torch"])
    if with_libraries:
        patches.import_targets(patches.REGISTRY)
    fields = ("library", "target", "feature", "state", "problem")
    entries = sorted(patches.REGISTRY, key=lambda entry: (entry.library != "torch", entry.library))
    return [{field: getattr(entry, field) for field in fields} for entry in entries]


def examine(with_libraries: bool = False) -> dict[str, Any]:
    report: dict[str, Any] = {
        "versions": {
            "torch_mydev": f"{torch_mydev.__version__} ({Path(__file__).parent})",
            "torch": f"{torch.__version__} ({Path(torch.__file__).parent})",
            "python": f"{platform.python_version()} ({sys.executable})",
            "system": platform.platform(),
        },
        "settings": {name: value for name, value in sorted(os.environ.items()) if name.startswith("MYDEV_")},
        "patches": _describe_patches(with_libraries),
    }
    try:
        info = _C.engine_info()
    except RuntimeError as error:
        return {"engine": None, "reason": str(error), **report, "ok": False}
    report["devices"] = {f"mydev:{index}": _describe_device(index) for index in range(info["device_count"])}
    report["libraries"] = {role: f"{version} ({path})" for role, path, version in _C.opened_libraries()}
    report["self_test"] = {name: _run_self_test(compute) for name, compute in _SELF_TESTS.items()}
    report["fallbacks"] = devices.fallback_counts()
    report["kernel_cache"] = _describe_cache(info["cache_dir"])
    passed = all(result == "ok" for result in report["self_test"].values())
    return {"engine": info["name"], "reason": info["reason"], **report, "ok": passed}


def _print(report: dict[str, Any]) -> None:
    print(f"Engine: {report['engine'] or 'none'}, because {report['reason']}")
    for title, section in report.items():
        if isinstance(section, dict) and section:
            print(f"\n{title.replace('_', ' ').capitalize()}")
            for name, value in section.items():
                print(f"  {name:<22} {value}")


def _print_patches(entries: list[dict[str, Any]], in_full: bool) -> None:
    print(
        "\nPatches"
        if in_full
        else "\nPatches (each waits for its module's import; --patches checks and lists them all)"
    )
    for library in dict.fromkeys(entry["library"] for entry in entries):
        own = [entry for entry in entries if entry["library"] == library]
        counts = collections.Counter(entry["state"] for entry in own)
        print(f"  {library:<22} {', '.join(f'{count} {state}' for state, count in sorted(counts.items()))}")
        for feature, problem in dict.fromkeys((entry["feature"], entry["problem"]) for entry in own):
            if problem or in_full:
                print(f"    {feature}: off, because {problem}" if problem else f"    {feature}")
            for entry in own:
                if in_full and entry["feature"] == feature:
                    print(f"      {entry['state']:<11}{entry['target']}")


def _run(arguments: list[str]) -> NoReturn:
    """In a new interpreter, so that the program finds its arguments, path and imports as `python` leaves them."""
    if not arguments or arguments[0] in ("-h", "--help"):
        sys.exit("usage: python -m torch_mydev run (SCRIPT | -m MODULE) [ARGUMENTS]")
    is_installed = entry_points(group="torch.backends", name="mydev")
    if not is_installed or os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        sys.exit(
            "run: `import torch` would not load torch_mydev. Install it with pip and unset "
            "TORCH_DEVICE_BACKEND_AUTOLOAD, or call torch_mydev.redirect_cuda() in the program."
        )
    os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, "MYDEV_REDIRECT_CUDA": "1"})


def main() -> int:
    if sys.argv[1:2] == ["run"]:
        _run(sys.argv[2:])
    if sys.argv[1:2] == ["bench"]:
        parser = argparse.ArgumentParser(prog="python -m torch_mydev bench", description=_bench.__doc__)
        parser.add_argument("--seconds", type=float, default=50, help="about how long to time for")
        _bench.run(parser.parse_args(sys.argv[2:]).seconds)
        return 0
    parser = argparse.ArgumentParser(prog="python -m torch_mydev", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON, for a bug report")
    parser.add_argument("--patches", action="store_true", help="import the installed libraries, and list every patch")
    options = parser.parse_args()
    report = examine(with_libraries=options.patches)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
        _print_patches(report["patches"], in_full=options.patches)
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
