#!/usr/bin/env bash
# Formatting, lints and types, for Python and C++.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
pip install --quiet --disable-pip-version-check --requirement scripts/requirements-lint.txt
[ -f build/compile_commands.json ] || build -DADM_BUILD_TESTS=ON

ruff format --check .
ruff check .
mypy
git ls-files '*.c' '*.cpp' '*.h' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror
# The vector code is the same for every instruction set, so clang-tidy reads one build of it.
python - <<'PYTHON'
import json, pathlib
commands = json.loads(pathlib.Path("build/compile_commands.json").read_text())
pathlib.Path("build/tidy").mkdir(exist_ok=True)
once = {command["file"]: command for command in reversed(commands)}
pathlib.Path("build/tidy/compile_commands.json").write_text(json.dumps(list(once.values())))
PYTHON
# It leaves out cpp/web, which needs Emscripten's headers.
git ls-files 'cpp/*.cpp' ':!cpp/web' | xargs -n 1 -P "$(getconf _NPROCESSORS_ONLN)" clang-tidy --quiet -p build/tidy
