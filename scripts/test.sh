#!/usr/bin/env bash
# Sets up, builds and runs the tests. Arguments go to pytest.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
build -DADM_BUILD_TESTS=ON
ctest --test-dir build --output-on-failure
pytest --quiet --numprocesses auto --maxprocesses 4 "$@"
