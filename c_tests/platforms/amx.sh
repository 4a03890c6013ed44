#!/usr/bin/env bash
# The AMX kernels, and the choice of kernels on Intel's CPUs, under Bochs.
source c_tests/platforms/common.sh
programs=$work/x86/platforms
bochs=$emulate/bochs-run.sh
tests=$(build_tests --lib)
arbitrary=$(build_tests --test arbitrary)

say "amx is the default, is asked for at first need, passes the harness's products, and can be made reproducible"
# shellcheck disable=SC2016 # the guest's shell expands them
same_bits avx512 "$bochs" /bin/sh -c '"$0" amx && "$1" && "$2" && "$3" --reproducible' \
    "$programs/chosen" "$programs/amx_permission" "$work/x86/harness/test_products" "$programs/fingerprint"

say "without the tiles, Intel's default is avx512, not avx512bf16"
BOCHS_AMX=absent "$bochs" "$programs/chosen" avx512

say "unit tests"
run_tests amx "$bochs" "$tests" kernels::product kernels::conv

say "arbitrary calls"
# shellcheck disable=SC2016
run_tests amx "$bochs" /bin/sh -c '"$0" amx && CASES=100 "$1"' "$programs/chosen" "$arbitrary"
