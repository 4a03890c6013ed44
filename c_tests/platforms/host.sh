#!/usr/bin/env bash
# Builds the programs for this machine, and takes the fingerprint that all other kernels are compared with.
source c_tests/platforms/common.sh

if ! grep -qw avx2 /proc/cpuinfo; then
    echo "The platform tests need an x86-64 Linux machine with AVX2." >&2
    exit 1
fi
need_packages qemu-user
cargo build --quiet --release --locked --lib
# As a cross build, so that ctest starts each test in the emulator.
build_programs c_tests x86 -DAUTOCAST_LIBRARY="$PWD/target/release/libautocast.so" -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR=x86_64 -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-x86_64
AC_ISA=avx2 "$work/x86/platforms/chosen" avx2
AC_ISA=avx2 "$work/x86/platforms/fingerprint" >"$work/avx2.fingerprint"
