"""A program that never uses the device runs as it does on stock PyTorch."""

import json

import pytest

START = """
import copy, io, json, os, sys, warnings
import torch
from torch import nn
if os.environ["IMPORT"] == "1":
    import torch_mydev

seen, folder = {}, os.environ["FOLDER"]
libraries = open("/proc/self/maps").read()
torch.manual_seed(0)
model, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1)), torch.randn(8, 4)
"""

END = """
threads = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
seen["autograd"] = torch.autograd.is_multithreading_enabled(), sum("autograd" in name for name in threads)
now = open("/proc/self/maps").read()
seen["opened"] = [name for name in ("libmydev_sim", "libnvrtc") if name in now and name not in libraries]
seen["started"] = hasattr(torch, "mydev") and torch.mydev.is_initialized()
seen["random"] = torch.rand(2).tolist()
print(json.dumps(seen))
"""

PYTORCH = """
from torch.utils.checkpoint import checkpoint
import torch.distributed.checkpoint as dcp

for make in (torch.optim.Adam, torch.optim.SGD):
    for reentrant in (False, True):
        checkpoint(model, x.requires_grad_(), use_reentrant=reentrant).sum().backward()
    make(model.parameters(), lr=0.1).step()
seen["weights"] = model[0].weight.tolist()
x = x.detach()

with torch.random.fork_rng():
    seen["forked"] = torch.rand(2).tolist()
output = nn.DataParallel(model)(x)
seen["parallel"] = output.tolist(), str(output.device)
for workers in (0, 1):
    loader = torch.utils.data.DataLoader(x, batch_size=4, shuffle=True, pin_memory=True, num_workers=workers)
    seen[f"{workers} workers"] = [(batch.tolist(), batch.is_pinned()) for batch in loader]
with torch.profiler.profile(profile_memory=True) as profiler:
    model(x)
seen["profile"] = sorted(event.key for event in profiler.key_averages() if event.key.startswith("aten"))
seen["compiled"] = torch.compile(lambda x: x.sin() + 1, backend="aot_eager", fullgraph=True)(x).tolist()
seen["shared"] = x.is_shared(), x.share_memory_().is_shared()

if os.fork() == 0:
    try:
        model(x).sum().backward()
        os._exit(0)
    finally:
        os._exit(1)
seen["child"] = os.wait()[1]

torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0, world_size=1)
nn.parallel.DistributedDataParallel(model)(x).sum().backward()
torch.distributed.barrier()
dcp.save(model.state_dict(), checkpoint_id=f"{folder}/saved")
torch.distributed.destroy_process_group()
"""

LIBRARIES = """
import lightning, peft, transformers

config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, n_positions=8, vocab_size=8)
gpt = peft.get_peft_model(transformers.GPT2LMHeadModel(config), peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
arguments = transformers.TrainingArguments(folder, max_steps=2, save_steps=2, report_to=[], disable_tqdm=True)
rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 4
seen["loss"] = transformers.Trainer(gpt, arguments, train_dataset=rows).train().training_loss
seen["files"] = sorted(os.listdir(f"{folder}/checkpoint-2"))
loaded = peft.PeftModel.from_pretrained(transformers.GPT2LMHeadModel(config), f"{folder}/checkpoint-2")
roots = lightning.Trainer(barebones=True).strategy.root_device, lightning.Fabric().device
seen["devices"] = [str(device) for device in (gpt.device, loaded.device, *roots)]
"""


@pytest.mark.parametrize(
    "program", [PYTORCH, pytest.param(LIBRARIES, marks=pytest.mark.host_engine)], ids=["pytorch", "libraries"]
)
def test_the_import_changes_nothing(run_python, tmp_path, program):
    def observe(imports):
        folder = tmp_path / imports
        folder.mkdir()
        settings = {"TORCH_DEVICE_BACKEND_AUTOLOAD": 0, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        done = run_python(START + program + END, IMPORT=imports, FOLDER=folder, MYDEV_DEVICE_COUNT=None, **settings)
        assert done.returncode == 0 and "torch_mydev has turned off" not in done.stderr, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    assert observe("1") == observe("0")
