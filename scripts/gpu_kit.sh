#!/usr/bin/env bash
# Fills .gpu-kit with what `make gpu-check` needs on a machine that has no network. Run it on Debian or Ubuntu.
# The one argument is that machine's architecture; the default is amd64.
set -euo pipefail
cd "$(dirname "$0")/.."

architecture=${1:-amd64}
lists=$(mktemp -d)
trap 'rm -rf "$lists"' EXIT
mkdir "$lists/partial"
apt=(-qq -oAPT::Architecture="$architecture" -oAPT::Architectures="$architecture" -oDir::State::Lists="$lists"
  -oDir::State::status=/dev/null -oDir::Cache::pkgcache= -oDir::Cache::srcpkgcache= -oAPT::Sandbox::User="$(id -un)")

rm -rf .gpu-kit
mkdir .gpu-kit
cd .gpu-kit
apt-get "${apt[@]}" update
abseil=$(apt-cache "${apt[@]:1}" depends libabsl-dev | grep -om1 'libabsl[0-9]\S*')
apt-get "${apt[@]}" download libabsl-dev "$abseil" libgtest-dev libgmock-dev
python3 -m pip download -q --no-deps -r <(grep -E '^(accelerate|expecttest|gguf|liger|peft|torchao)' ../requirements-dev.txt)
du -sh .
