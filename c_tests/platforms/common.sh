# shellcheck shell=bash
# Sourced by the scripts in this folder, which rules.mk runs from the project's root with BUILD, CMAKE and CTEST set.
set -euo pipefail
unset MAKEFLAGS MFLAGS MAKELEVEL AC_ISA
source scripts/emulate/packages.sh

work=$(realpath -m "${BUILD:?run this through make}/platforms")
# shellcheck disable=SC2034 # for the scripts that source this
emulate=$PWD/scripts/emulate
mkdir -p "$work"
export AC_TEST_PERCENT=${AC_TEST_PERCENT:-10}

say() {
    echo "-- $(basename "$0" .sh), $SECONDS s: $*"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    printf '%s\nFailed: %s\n' "$output" "$*" >&2
    return 1
}

# Makes cargo the one that has the other systems' standard libraries.
use_cross_toolchain() {
    PATH=$(scripts/toolchain.sh):$PATH
    export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc CARGO_TARGET_DIR=$work/cargo
}

# build_programs SOURCE NAME CMAKE_OPTION...: builds the harness and this folder's programs in $work/NAME.
build_programs() {
    quietly "$CMAKE" -S "$1" -B "$work/$2" -G 'Unix Makefiles' -DCMAKE_BUILD_TYPE=Release "${@:3}"
    quietly "$CMAKE" --build "$work/$2" --target platform_programs
}

# run_c_tests NAME LABEL
run_c_tests() {
    quietly "$CTEST" --test-dir "$work/$1" --label-regex "^$2\$" --output-on-failure --no-tests=error
}

# build_tests CARGO_OPTION...: prints the path of the program that holds those Rust tests.
build_tests() {
    cargo test --quiet --release --locked --no-run --message-format json-render-diagnostics "$@" |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# run_tests KERNELS COMMAND...: runs Rust tests, and fails if there are none. The kernel tests themselves fail on a CPU
# that lacks those kernels.
run_tests() {
    local output
    output=$(AC_TEST_ISA=$1 "${@:2}" 2>&1) && grep -E '^test result: ok\. [1-9]' <<<"$output" && return
    printf '%s\nThe tests failed on %s.\n' "$output" "$1" >&2
    return 1
}

# same_bits KERNELS COMMAND...: the command prints the fingerprint that host.sh took on avx2, and the name KERNELS.
same_bits() {
    local found
    if ! found=$("${@:2}" | tr -d '\r'); then
        printf '%s\nFailed: %s\n' "$found" "${*:2}" >&2
        return 1
    fi
    diff <(sed "\$s/.*/$1/" "$work/avx2.fingerprint") - <<<"$found"
}
