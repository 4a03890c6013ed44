#!/usr/bin/env bash
# The Windows DLL, built by CMake with MinGW, under Wine.
source c_tests/platforms/common.sh
need_packages gcc-mingw-w64-x86-64-win32 wine wine64
use_cross_toolchain
# RUSTC_BOOTSTRAP has the procedural macros rebuilt, and with them the crate for every other target in the same folder.
export CARGO_TARGET_DIR=$work/cargo-windows
compiler=x86_64-w64-mingw32-gcc
target=x86_64-pc-windows-gnu

# conda-forge has no standard library for this target, so it is built from source, with its two start-up objects.
if [ ! -d "$(rustc --print target-libdir --target $target)" ]; then
    export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS=-L$work/startup
    mkdir -p "$work/startup"
    for object in rsbegin rsend; do
        quietly rustc --target $target --emit obj -o "$work/startup/$object.o" \
            "$(rustc --print sysroot)/lib/rustlib/src/rust/library/rtstartup/$object.rs"
    done
fi

grep -qw avx512f /proc/cpuinfo || export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS+=" --cfg autocast_without_avx512"

say building
build_programs . windows -DAUTOCAST_CARGO_TARGET_DIR="$CARGO_TARGET_DIR" -DCMAKE_SYSTEM_NAME=Windows \
    -DCMAKE_SYSTEM_PROCESSOR=AMD64 -DCMAKE_C_COMPILER=$compiler -DCMAKE_CROSSCOMPILING_EMULATOR=wine
$compiler -Wall -Wextra -Werror -shared -o "$work/windows/lib/bcryptprimitives.dll" "$emulate/bcryptprimitives.c"

say "starting Wine"
export WINEPREFIX=$work/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
trap 'wineserver --kill || true' EXIT
mkdir -p "$WINEPREFIX"
# Wine's services outlive the program that starts them, and would hold its output open.
{ wineserver --persistent && wine wineboot; } >"$work/wine.log" 2>&1 || { cat "$work/wine.log" && false; }

say "the harness and the fingerprint"
run_c_tests windows harness
AC_ISA=avx2 same_bits avx2 wine "$work/windows/lib/fingerprint.exe"

say "a program that links the installed package, as a DLL and as a static library"
quietly "$CMAKE" --install "$work/windows" --prefix "$work/windows-stage"
quietly "$CMAKE" -S c_tests/platforms/consumer -B "$work/windows-consumer" -DCMAKE_SYSTEM_NAME=Windows \
    -DCMAKE_C_COMPILER=$compiler -DCMAKE_PREFIX_PATH="$work/windows-stage"
quietly "$CMAKE" --build "$work/windows-consumer"
cp "$work/windows/lib/bcryptprimitives.dll" "$work/windows-consumer"
AC_ISA=avx2 wine "$work/windows-consumer/static.exe" avx2
AC_ISA=avx2 WINEPATH=$work/windows-stage/bin wine "$work/windows-consumer/shared.exe" avx2
