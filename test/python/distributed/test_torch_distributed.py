"""torch.distributed under torchrun. Starting ranks is dear, so one launch serves many tests; ranks/ has the checks."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ranks import collectives, special, training

HERE = Path(__file__).parent


def checks_of(module):
    return [f"{module.__name__.split('.')[1]}.{name}" for name in vars(module) if name.startswith("check_")]


COLLECTIVES = checks_of(collectives)
EVERYDAY = [*COLLECTIVES, *checks_of(training), "special.ranks_of_one_host_share_a_task"]
SELDOM = [
    "special.checkpoint_of_two_ranks_loads",
    "special.compiled_collectives",
    "special.ddp_with_sparse_gradients_unused_parameters_and_shared_statistics",
    "special.fsdp2_on_a_mesh_of_two_dimensions",
    "special.graphs_replay_nccl_and_refuse_gloo",
    "special.a_group_is_destroyed_before_the_graph_that_used_it",
    "special.a_rank_that_stalls_or_dies_makes_the_others_raise",
]
LOCALLY = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


class Launch:
    """One torchrun. The simulator is strict, so that a missing wait between streams shows."""

    def __init__(self, folder, arguments, prefix=(), **variables):
        self.folder = folder
        path = os.pathsep.join([str(HERE), str(HERE.parent / "support"), *filter(None, [os.environ.get("PYTHONPATH")])])
        settings = {"MYDEV_SIM_STRICT": 1, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "PYTHONPATH": path}
        settings |= {"RANKS_FOLDER": folder, **variables}
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "torch.distributed.run", *arguments],
            env=os.environ | {name: str(value) for name, value in settings.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self):
        try:
            self.output, _ = self.process.communicate(timeout=400)
        finally:
            # Unlike a kill, this lets torchrun end its ranks.
            self.process.terminate()
        return self

    def assert_passed(self, check, ranks):
        assert len(list(self.folder.glob(f"{check}.*.passed"))) == ranks, self.output

    def assert_ended_well(self):
        assert self.process.returncode == 0, self.output


def run_checks(folder, ranks, checks, **variables):
    return Launch(folder, [*LOCALLY, f"--nproc-per-node={ranks}", "-m", "ranks", *checks], **variables).finish()


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return run_checks(tmp_path_factory.mktemp("two"), 2, EVERYDAY)


@pytest.fixture(scope="module")
def three_ranks(tmp_path_factory, two_ranks):
    saved = two_ranks.folder / "checkpoint"
    return run_checks(tmp_path_factory.mktemp("three"), 3, EVERYDAY + SELDOM, RANKS_CHECKPOINT=saved)


@pytest.mark.slow
@pytest.mark.cuda_engine
def test_one_rank_goes_through_nccl(tmp_path):
    """All that a machine with one GPU can try."""
    need_a_peer = ("send_and_receive", "subgroups", "before_anything_is_sent")
    run_checks(tmp_path, 1, [check for check in COLLECTIVES if not check.endswith(need_a_peer)]).assert_ended_well()


@pytest.mark.parametrize("check", EVERYDAY)
@pytest.mark.devices(2)
def test_on_two_ranks(two_ranks, check):
    two_ranks.assert_passed(check, 2)


@pytest.mark.devices(2)
def test_ranks_exit_cleanly(two_ranks):
    two_ranks.assert_ended_well()


@pytest.mark.slow
@pytest.mark.parametrize("check", EVERYDAY + SELDOM)
@pytest.mark.devices(3)
def test_on_three_ranks(three_ranks, check):
    three_ranks.assert_passed(check, 3)


@pytest.mark.slow
@pytest.mark.devices(3)
def test_the_survivors_of_a_dead_rank_exit_cleanly(three_ranks):
    three_ranks.assert_ended_well()


@pytest.mark.slow
@pytest.mark.cuda_engine
@pytest.mark.devices(2)
def test_everything_also_works_staged_through_gloo(tmp_path):
    checks = ["special.one_rank_without_nccl_makes_all_stage", *EVERYDAY, *SELDOM[2:]]
    checks.remove("collectives.check_the_names_that_cuda_scripts_ask_for")
    run_checks(tmp_path, 2, checks, RANKS_BACKEND="gloo").assert_ended_well()


@pytest.mark.slow
@pytest.mark.simulator
@pytest.mark.devices(2)
def test_a_script_that_asks_for_nccl_works_on_the_eager_simulator_too(tmp_path):
    checks = [*COLLECTIVES, "special.nccl_misuse_is_reported", *SELDOM[2:]]
    run_checks(tmp_path, 2, checks, RANKS_BACKEND="nccl", MYDEV_SIM_STRICT=0).assert_ended_well()


@pytest.mark.slow
@pytest.mark.devices(2)
def test_the_trainer_on_two_ranks_matches_one_process(tmp_path):
    torch.save(special.trainer_weights(tmp_path, 4, use_cpu=True)[1], tmp_path / "one_process.pt")
    run_checks(tmp_path, 2, ["special.trainer_matches_one_process"], RANKS_BACKEND="later").assert_ended_well()


@pytest.mark.slow
@pytest.mark.parametrize("careless", [False, True], ids=["as written", "debugged and never destroyed"])
@pytest.mark.devices(2)
def test_the_manuals_example_trains(tmp_path, careless):
    page = (HERE.parents[2] / "docs" / "torch-distributed.md").read_text()
    script = page.split("```python\n")[1].split("```")[0]
    (tmp_path / "train.py").write_text(
        script.replace("torch.distributed.destroy_process_group()", "") if careless else script
    )
    arguments = [*LOCALLY, "--nproc-per-node=2", tmp_path / "train.py"]
    launch = Launch(tmp_path, arguments, TORCH_DISTRIBUTED_DEBUG="DETAIL" if careless else "OFF").finish()
    launch.assert_ended_well()
    losses = [float(loss) for loss in re.findall(r"loss (\d+\.\d{6})", launch.output)]
    assert len(script.splitlines()) < 20 and len(losses) == 2 and max(losses) < 0.01


@pytest.fixture
def two_hosts():
    """Two network namespaces, joined to each other by a cable and to nothing else."""
    names = [f"mydev{os.getpid()}_{host}" for host in range(2)]

    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True)

    assert shutil.which("ip"), "This test needs iproute2, and root."
    with contextlib.ExitStack() as cleanup:
        for name in names:
            ip("netns", "add", name)
            cleanup.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", names[1])
        for host, name in enumerate(names):
            ip("-n", name, "address", "add", f"192.0.2.{host + 1}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names


@pytest.mark.slow
@pytest.mark.devices(2)
def test_ddp_crosses_two_network_namespaces(tmp_path, two_hosts):
    checks = ["training.check_ddp", "special.each_host_is_a_task"]
    # The stand-in for NCCL stays within one host.
    variables = {"GLOO_SOCKET_IFNAME": "cable"} | ({"RANKS_BACKEND": "gloo"} if torch.mydev.engine() != "host" else {})
    launches = [
        Launch(
            tmp_path,
            ["--nnodes=2", f"--node-rank={host}", "--master-addr=192.0.2.1", "-m", "ranks", *checks],
            prefix=["ip", "netns", "exec", name],
            **variables,
        )
        for host, name in enumerate(two_hosts)
    ]
    for launch in [launch.finish() for launch in launches]:
        launch.assert_ended_well()
