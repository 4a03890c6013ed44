#!/usr/bin/env bash
# Runs tests under a checker, on Linux: scripts/sanitize.sh asan|tsan|valgrind. `make test-asan` and the like call this.
set -euo pipefail
cd "$(dirname "$0")/.."

checker=${1:-}
tree=${BUILD:-build}/$checker
cargo=${CARGO:-cargo}

# c_tests LIBRARY LABELS [CMAKE_ARGUMENT...]
c_tests() {
    local library=$1 labels=$2
    shift 2
    "${CMAKE:-cmake}" -S c_tests -B "$tree/c" -DCMAKE_C_FLAGS=-O1 -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF \
        --log-level=WARNING -DAUTOCAST_LIBRARY="$(realpath "$library")" "$@"
    "${CMAKE:-cmake}" --build "$tree/c" --parallel "$(nproc)"
    "${CTEST:-ctest}" --test-dir "$tree/c" --output-on-failure --no-tests=error --parallel "$(nproc)" -L "$labels"
}

# sanitize SANITIZER CASES [CARGO_ARGUMENT...]: the property test and the C tests, on a library that can also be made to
# panic and that checks for overflow. Light optimisation keeps the build short.
sanitize() {
    local sanitizer=$1 cases=$2 host runtime
    shift 2
    host=$(rustc --print host-tuple)
    runtime=$(find "$(rustc --print target-libdir)" -name "librustc*_rt.$checker.a")
    # RUSTC_BOOTSTRAP lets a stable compiler use its sanitizers. With shared generics, the kernels would call the
    # unoptimised crates' copies of the smallest functions.
    export RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=$sanitizer -Zshare-generics=no" AUTOCAST_TEST_FAULTS=1
    grep -qw avx512f /proc/cpuinfo || RUSTFLAGS+=" --cfg autocast_without_avx512"
    CASES=${CASES:-$cases} "$cargo" test --locked --profile sanitized --features faults --target "$host" \
        --target-dir "$tree" --test arbitrary "$@"
    c_tests "$tree/$host/sanitized/deps/libautocast.so" "harness|$checker" -DAUTOCAST_SANITIZER="$sanitizer" \
        -DAUTOCAST_SANITIZER_RUNTIME="$runtime" -DCMAKE_PROJECT_INCLUDE="$PWD/c_tests/Sanitizer.cmake"
}

case $checker in
asan)
    ASAN_OPTIONS=allocator_may_return_null=1 sanitize address 1000
    ;;
tsan)
    # Unless the standard library is built with the sanitizer too, its locks go unseen and races are reported falsely.
    PATH=$(scripts/toolchain.sh):$PATH
    export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc
    TSAN_OPTIONS=allocator_may_return_null=1:halt_on_error=1 sanitize thread 300 -Zbuild-std
    ;;
valgrind)
    "$cargo" build --locked --release --lib
    # Without --partial-loads-ok=no, a vector that is loaded across the end of a buffer goes unreported.
    launcher="valgrind;--quiet;--error-exitcode=1;--partial-loads-ok=no;--leak-check=full"
    launcher+=";--errors-for-leak-kinds=definite,indirect;--show-leak-kinds=definite,indirect"
    # CMake heeds the first of these from version 3.29, and the second until then.
    c_tests target/release/libautocast.so harness --no-warn-unused-cli \
        -DCMAKE_TEST_LAUNCHER="$launcher" -DCMAKE_CROSSCOMPILING_EMULATOR="$launcher"
    ;;
*)
    echo "Usage: $0 asan|tsan|valgrind" >&2
    exit 2
    ;;
esac
