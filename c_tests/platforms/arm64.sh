#!/usr/bin/env bash
# Arm64 Linux under QEMU: neon on a core without the bf16 extension, and neonbf16 on one with it.
source c_tests/platforms/common.sh
need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
use_cross_toolchain
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
programs=$work/arm64/c_tests/platforms

say building
build_programs . arm64 -DAUTOCAST_CARGO_TARGET_DIR="$CARGO_TARGET_DIR" -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
    -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64
arbitrary=$(build_tests --test arbitrary --target aarch64-unknown-linux-gnu)
tests=$(build_tests --lib --target aarch64-unknown-linux-gnu)
export CASES=200

say neon
export QEMU_CPU=cortex-a53
qemu-aarch64 "$programs/chosen" neon
AC_ISA=neonbf16 qemu-aarch64 "$programs/chosen" neon
same_bits neon qemu-aarch64 "$programs/fingerprint"
run_c_tests arm64 harness
run_tests neon,portable qemu-aarch64 "$tests"
run_tests neon qemu-aarch64 "$arbitrary"

say neonbf16
# Pointer authentication is very slow to emulate.
export QEMU_CPU=max,pauth=off,sve=off AC_ISA=neonbf16
qemu-aarch64 "$programs/chosen" neonbf16
same_bits neon qemu-aarch64 "$programs/fingerprint" --reproducible
run_c_tests arm64 harness
run_tests neonbf16 qemu-aarch64 "$tests" kernels::product kernels::conv
SEED=$CASES run_tests neonbf16 qemu-aarch64 "$arbitrary"

say "guard pages and the caller's floating-point modes"
quietly make -C "$work/arm64/c_tests/guest"
run_c_tests arm64 guest
