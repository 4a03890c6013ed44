#!/usr/bin/env bash
# The kernels up to avx512bf16: on this CPU if it has them, and otherwise, or with EMULATE_ALL=1, under Bochs.
source c_tests/platforms/common.sh
programs=$work/x86/platforms
tests=$(build_tests --lib)

# runner_for FLAG: prints the program that runs others on a CPU with that flag.
runner_for() {
    if [ -z "${EMULATE_ALL:-}" ] && grep -qw "$1" /proc/cpuinfo; then echo env; else echo "$emulate/bochs-run.sh"; fi
}

say "CPUs without AVX2 or FMA choose portable, whatever AC_ISA asks for"
for cpu in qemu64 Nehalem SandyBridge Haswell,-fma Haswell,-f16c Haswell,-xsave; do
    AC_ISA=avx2 quietly qemu-x86_64 -cpu "$cpu" "$programs/chosen" portable
done
quietly qemu-x86_64 -cpu Haswell "$programs/chosen" avx2

say "the harness and the unit tests on a CPU with nothing beyond SSE3"
QEMU_CPU=qemu64 run_c_tests x86 harness
run_tests portable qemu-x86_64 -cpu qemu64 "$tests" kernels::

say "ac_set_reproducible leaves the portable kernels"
best=avx2
grep -qw avx512bw /proc/cpuinfo && best=avx512
AC_ISA=portable same_bits $best "$programs/fingerprint" --reproducible

say "the choices of other cores, with this CPU's kernels"
for core in FirstZen Zen3 Zen5 Skylake IceLake; do
    AC_TEST_CORE=$core AC_TEST_PERCENT=40 quietly "$tests" kernels::
done

run=$(runner_for avx512bw)
say "avx512 through ${run##*/}"
BOCHS_CPU=corei7_skylake_x AC_ISA=avx512 same_bits avx512 "$run" "$programs/fingerprint"
BOCHS_CPU=corei7_skylake_x run_tests avx512 "$run" "$tests" kernels::

run=$(runner_for avx512_bf16)
say "avx512bf16 through ${run##*/}"
# shellcheck disable=SC2016 # the inner shell expands them
AC_ISA=avx512bf16 same_bits avx512 "$run" /bin/sh -c '"$0" avx512bf16 && "$1" --reproducible' \
    "$programs/chosen" "$programs/fingerprint"
run_tests avx512bf16 "$run" "$tests" kernels::product kernels::conv
