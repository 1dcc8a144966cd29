"""`python -m torch_mydev`: what runs here and why, with a short self-test."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import torch_mydev
from torch_mydev import _C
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


def examine() -> dict[str, Any]:
    report: dict[str, Any] = {
        "versions": {
            "torch_mydev": f"{torch_mydev.__version__} ({Path(__file__).parent})",
            "torch": f"{torch.__version__} ({Path(torch.__file__).parent})",
            "python": f"{platform.python_version()} ({sys.executable})",
            "system": platform.platform(),
        },
        "settings": {name: value for name, value in sorted(os.environ.items()) if name.startswith("MYDEV_")},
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
                print(f"  {name:<20} {value}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_mydev", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON, for a bug report")
    as_json = parser.parse_args().json
    report = examine()
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
