#!/usr/bin/env bash
# The inner loops of the products, in the libraries that host.sh and arm64.sh built.
source c_tests/platforms/common.sh
need_packages llvm-19

for tree in x86 arm64; do
    "$PYTHON" scripts/inner_loops.py "$work/$tree/lib/libautocast.so.0"
done

# Some of Intel's CPUs take about 70 cycles to pass between SSE's encoding and AVX's, so no function may have both.
"llvm-objdump${LLVM_SUFFIX:--19}" --disassemble --no-show-raw-insn "$work/x86/lib/libautocast.so.0" | awk '
    />:$/ { name = $2; wide = sse = 0; functions++ }
    /%[yz]mm/ { wide = 1 }
    /%xmm/ && $2 !~ /^v/ { sse = $2 }
    wide && sse && !told[name]++ { print name, "has", sse, "among AVX instructions."; failed = 1 }
    END { if (functions < 100) print "The library has no symbols to tell its functions by."; exit failed || functions < 100 }'
