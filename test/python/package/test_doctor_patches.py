"""What `python -m torch_mydev` says about the patches."""

import json

import pytest

pytestmark = pytest.mark.host_engine

DLPACK = "torch:Tensor.__dlpack_device__"


@pytest.fixture
def doctor(run_python):
    def run(*options, before=""):
        code = f"import runpy, sys, torch\n{before}\nsys.argv[1:] = {list(options)}\n"
        done = run_python(code + "runpy.run_module('torch_mydev', run_name='__main__')", MYDEV_AUTOLOAD=None)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_json_gives_each_patchs_target_feature_and_state(doctor):
    report = json.loads(doctor("--json", before="del torch.Tensor.__dlpack_device__"))
    entries = {entry["target"]: entry for entry in report["patches"]}
    assert entries[DLPACK] == {
        "library": "torch",
        "target": DLPACK,
        "feature": "torch.from_dlpack() of mydev tensors",
        "state": "off",
        "problem": f"{DLPACK} does not exist",
    }
    assert entries["torch._inductor.ir:is_cpu"]["state"] == "applied"
    assert entries["safetensors:safe_open"]["state"] == "waiting"


def test_by_default_it_counts_the_patches_and_names_only_what_is_off(doctor):
    lines = doctor(before="del torch.Tensor.__dlpack_device__").partition("\nPatches")[2].splitlines()[1:]
    assert lines[0].split()[0] == "torch" and lines[0].endswith(" applied, 1 off")
    assert [line.strip() for line in lines if ":" in line] == [
        f"torch.from_dlpack() of mydev tensors: off, because {DLPACK} does not exist"
    ]
    assert len(lines) < 15


def test_the_full_list_shows_that_every_patch_fits_the_installed_libraries(doctor):
    lines = doctor("--patches").partition("\nPatches")[2].splitlines()
    states = {line.split()[-1]: line.rsplit(maxsplit=1)[0].strip() for line in lines if line.startswith(" " * 6)}
    assert states[DLPACK] == states["transformers.trainer:Trainer.__init__"] == "applied"
    assert [target for target, state in states.items() if state == "off"] == []
