#!/usr/bin/env bash
# Formatting, lints and types, for Python and C++.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
pip install --quiet --disable-pip-version-check --requirement scripts/requirements-lint.txt

ruff format --check .
ruff check .
mypy
git ls-files '*.c' '*.cpp' '*.h' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror
# Each file is read alone, and the vector code for only one instruction set.
CMAKE_GENERATOR=Ninja cmake -B build-tidy --log-level=WARNING -DCMAKE_UNITY_BUILD=OFF
python - <<'PYTHON'
import json, pathlib
path = pathlib.Path("build-tidy/compile_commands.json")
once = {command["file"]: command for command in reversed(json.loads(path.read_text()))}
path.write_text(json.dumps(list(once.values())))
PYTHON
# It leaves out cpp/web, which needs Emscripten's headers.
git ls-files 'cpp/*.cpp' ':!cpp/web' | xargs -n 1 -P "$(getconf _NPROCESSORS_ONLN)" clang-tidy --quiet -p build-tidy
