#!/usr/bin/env bash
# Installs the system packages that the build needs, or says which to install.
set -euo pipefail

missing=()
has_header() { echo "#include <$1>" | c++ -x c++ -std=c++20 -E - >/dev/null 2>&1; }
command -v c++ >/dev/null || missing+=(g++)
command -v cmake >/dev/null || missing+=(cmake)
command -v ninja >/dev/null || missing+=(ninja-build)
has_header absl/status/statusor.h || missing+=(libabsl-dev)
has_header gmock/gmock.h || missing+=(libgtest-dev libgmock-dev)
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
python3 -c 'import os, sysconfig; exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
  missing+=(python3-dev)
[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq ccache "${missing[@]}"
else
  echo "Some system packages are missing. On Debian or Ubuntu, run:" >&2
  echo "  sudo apt-get install ${missing[*]}" >&2
  exit 1
fi
