#!/usr/bin/env bash
# scripts/fuzz.sh loader|arguments [SECONDS [FLAG...]] runs libFuzzer under AddressSanitizer and
# UndefinedBehaviorSanitizer, in build-fuzz. It needs Debian's clang and libclang-rt-dev.
# OPTIMISE=-O0 builds sooner, for a short run.
case ${1:-} in
loader) corpus=headers ;;
arguments) corpus=arguments ;;
*) echo "usage: scripts/fuzz.sh loader|arguments [SECONDS]" >&2 && exit 2 ;;
esac
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

flags="${OPTIMISE:--O1} -DADM_UNROLL= -g1 -w -fsanitize=address,undefined -fno-sanitize-recover=all"
CC=clang CXX=clang++ CMAKE_GENERATOR=Ninja cmake -B build-fuzz --log-level=WARNING \
    -DADM_BUILD_TESTS=ON -DADM_BUILD_FUZZERS=ON -DCMAKE_{C,CXX}_FLAGS_RELEASE="$flags"
cmake --build build-fuzz --parallel "$(getconf _NPROCESSORS_ONLN)" --target "fuzz-$1"

python -m tests.fuzz.seeds build-fuzz
cd build-fuzz
mkdir -p "$corpus"
ADM_FUZZ_MODELS=models "bin/fuzz-$1" "$corpus" -max_total_time="${2:-900}" -timeout=20 \
    -len_control=0 -print_funcs=0 -print_final_stats=1 "${@:3}" 2>&1 | grep --line-buffered -v " # Uses: "
