"""What compiling distilgpt2's kernels costs with an empty cache, and in a second process.

It runs on a GPU or the simulator.
The model has distilgpt2's shapes and random weights. One layer stands for its six, which use the same kernels.
"""

import json
import os
import subprocess
import sys
import tempfile

import torch
import torch_mydev


def generate() -> dict[str, float]:
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1)).eval().to("mydev")
    prompt = torch.arange(8).view(1, 8).to("mydev")
    model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=3, do_sample=False, pad_token_id=0)
    return torch_mydev.kernels.compiler_counters()


def main() -> None:
    engine = "cuda" if torch.mydev.engine() == "cuda" else "sim"
    print(f"Greedy generation on the {engine} engine.\n")
    print("| Run | Kernels compiled | Read from the cache | Seconds compiling |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "MYDEV_ENGINE": engine, "MYDEV_CACHE_DIR": cache, "MYDEV_SIM_STRICT": "0"}
        for run in ("First process", "Second process"):
            command = [sys.executable, "-m", __spec__.name, "--here"]
            found = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
            print(f"| {run} | {found['compiles']} | {found['disk_hits']} | {found['compile_seconds']:.1f} |")


if __name__ == "__main__":
    if "--here" in sys.argv:
        print(json.dumps(generate()))
    else:
        main()
