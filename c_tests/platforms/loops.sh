#!/usr/bin/env bash
# The inner loops of the products, in the libraries that host.sh and arm64.sh built.
source c_tests/platforms/common.sh
need_packages llvm-19

for tree in x86 arm64; do
    "$PYTHON" scripts/inner_loops.py "$work/$tree/lib/libautocast.so.0"
done
