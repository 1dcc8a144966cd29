#!/bin/sh
# Runs `make TARGET` on the last commit under another release of PyTorch, in a clone that is deleted afterwards.
set -eu
release=${1:?usage: test_release.sh RELEASE [TARGET], such as 2.16.0 conformance}
clone=$(mktemp -d)
trap 'rm -rf "$clone"' EXIT
trap 'exit 1' INT TERM HUP
git clone --quiet "$(dirname "$0")/.." "$clone"
cd "$clone"
# PyTorch's CUDA builds pin their own Triton and CUDA toolkit.
sed -i -E '/^(torch==|triton|nvidia-|cuda-bindings)/d' requirements-dev.txt
printf '%s\n' "torch===$release" 'cuda-toolkit[cccl,crt]' >>requirements-dev.txt
make "${2:-test}"
