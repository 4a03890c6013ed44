#!/usr/bin/env python3
"""Finds the inner loops of the product kernels in a built library, and shows what keeps them from the FMA limit.

A loop is known by its content: it multiplies and accumulates, does no other floating-point arithmetic but to cast,
and stores nothing outside the stack. Percentages are llvm-mca's: the cycles that the multiplications alone need, over
those of the loop. It fails if a set of kernels has no such loop, if one makes a call or holds a loop that was not
unrolled, if a main tile has more than one spill or reload of a vector for each 16 multiplications, or if any large tile
that does not cast stores a vector, as it does when its sums have lost their registers.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

LLVM = os.environ.get("LLVM_SUFFIX", "-19")
ITERATIONS = 50
MULTIPLIES_PER_SPILL = 16
# A smaller tile cannot fill the multipliers, and has registers to spare.
LARGE_TILE_SUMS = 8
# Instructions before and after a loop that count as its surroundings.
NEARBY = 12


@dataclass(frozen=True)
class Kernels:
    name: str
    multiply: str
    # llvm-mca has no timings for AMX.
    cpus: tuple[str, ...]


@dataclass(frozen=True)
class Architecture:
    """Patterns that match instructions as llvm-objdump prints them."""

    triple: str
    kernels: tuple[Kernels, ...]
    branch: str
    call: str
    other_arithmetic: str
    access: str
    store: str
    stack: str
    vector: str
    # Its group is the register that an instruction writes.
    destination: str
    # Spreads one value of the left operand over several outputs, which a tile does and a dot product does not.
    spread: str
    # What the loop makes of its right operand. The first that matches counts.
    conversions: dict[str, str]


X86 = Architecture(
    triple="x86_64",
    kernels=(
        Kernels("avx2", r"^vfmadd\d+ps .*%ymm", ("znver3", "skylake")),
        Kernels("avx512", r"^vfmadd\d+ps .*%zmm", ("znver4", "sapphirerapids")),
        Kernels("avx512bf16", r"^vdpbf16ps ", ("znver4",)),
        Kernels("amx", r"^tdpbf16ps ", ()),
    ),
    branch=r"^j\w+ ",
    call=r"^call",
    other_arithmetic=r"^v?(add|sub|mul|div|max|min|cmp\w*|fnmadd\d+|fmsub\d+)[ps][sd] ",
    access=r"^(?!lea|prefetch|nop).*\(",
    store=r"^(v\w+|mov\w+|tilestored) .*, [^ ]*\(.*\)( \{%k\d\})?$",
    stack=r"\(%rsp\)",
    vector=r"%[xyz]mm",
    destination=r"(%\w+)$",
    spread=r"^vbroadcastss |\{1to|^tdpbf16ps ",
    conversions={
        "to f16": r"^vcvtps2ph ",
        "to bf16": r"^(vsubps|vcvtne2ps2bf16) ",
        "from f16": r"^vcvtph2ps ",
        "from bf16": r"^(vpslld|vpshufb|vperm\w*w) ",
    },
)
ARM = Architecture(
    triple="aarch64",
    kernels=(
        Kernels("neon", r"^fmla v", ("neoverse-n1", "neoverse-v2")),
        Kernels("neonbf16", r"^bfmmla ", ("neoverse-n2", "neoverse-v2")),
    ),
    branch=r"^(b|b\.\w+|cbn?z|tbn?z) ",
    call=r"^blr? ",
    other_arithmetic=r"^f(add|sub|mul|div|max|min|cm|mls)",
    access=r"^(ld|st)",
    store=r"^st",
    stack=r"\[(sp|x29)(, #[^\]]+)?\]",
    vector=r" [qdsv]\d",
    destination=r"^\w+ (v\d+)",
    spread=r"\.s\[\d\]$|^ld1r |^bfmmla ",
    conversions={"to f16": r"^fcvtn", "to bf16": r"^fsub v", "from f16": r"^fcvtl", "from bf16": r"^shl"},
)


@dataclass
class Loop:
    architecture: Architecture
    kernels: Kernels
    address: int
    code: list[str]

    def having(self, *patterns: str) -> list[str]:
        return [line for line in self.code if all(re.search(pattern, line) for pattern in patterns)]

    @cached_property
    def multiplies(self) -> list[str]:
        return self.having(self.kernels.multiply)

    @cached_property
    def sums(self) -> int:
        return len({name for line in self.multiplies for name in re.findall(self.architecture.destination, line)})

    @cached_property
    def spreads(self) -> int:
        return len(self.having(self.architecture.spread))

    @cached_property
    def kind(self) -> tuple[str, str]:
        conversions = (name for name, pattern in self.architecture.conversions.items() if self.having(pattern))
        return "tile" if self.spreads else "dots", next(conversions, "-")

    @cached_property
    def spills(self) -> int:
        return len(self.having(self.architecture.stack, self.architecture.vector))

    @cached_property
    def calls(self) -> int:
        return len(self.having(self.architecture.call))

    def is_uncast_tile(self) -> bool:
        return self.kind[0] == "tile" and not self.kind[1].startswith("to ")

    def stores_vectors(self) -> bool:
        return bool(self.having(self.architecture.store, self.architecture.vector))

    def only_counts(self) -> bool:
        return not self.having(self.architecture.vector) and not self.having(self.architecture.access)

    def is_product(self) -> bool:
        store, stack = self.architecture.store, self.architecture.stack
        stores_results = self.having(store) != self.having(store, stack)
        others = self.having(self.architecture.other_arithmetic)
        # A cast to bf16 may be a subtraction between two multiplications.
        names = sorted(re.sub(r"^[vf]|ps$", "", line.split()[0]) for line in others)
        casts = len(names) // 3
        return bool(self.multiplies) and not stores_results and names == ["mul"] * 2 * casts + ["sub"] * casts


def llvm(tool: str, *arguments: str, source: str = "") -> str:
    try:
        done = subprocess.run([f"llvm-{tool}{LLVM}", *arguments], input=source, text=True, capture_output=True)
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is missing. Install llvm-19, or set LLVM_SUFFIX to that of a later version.")
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def innermost_spans(listing: list[tuple[int, str]], architecture: Architecture) -> Iterator[range]:
    """The places in the listing of each backward branch's span that holds no other, nor a return."""
    places: dict[int, int] = {}
    branch = re.compile(f"({architecture.branch}).*?0x(?P<target>[0-9a-f]+) <")
    for place, (address, text) in enumerate(listing):
        places[address] = place
        jump = branch.search(text)
        start = places.get(int(jump["target"], 16)) if jump else None
        if start is not None:
            yield range(start, place + 1)
        if start is not None or text.startswith("ret"):
            places = {}


def product_loops(library: str) -> tuple[Architecture, list[Loop], list[Loop]]:
    """The products' loops, and the loops that only count, and stand between two of their steps."""
    architecture = ARM if "aarch64" in llvm("objdump", "--file-headers", library).split("format")[-1] else X86
    lines = re.findall(r"^ *([0-9a-f]+):\s+(.*)$", llvm("objdump", "-d", "--no-show-raw-insn", library), re.MULTILINE)
    listing = [(int(address, 16), " ".join(re.split(r"\s(#|//) ", text)[0].split())) for address, text in lines]
    spans = list(innermost_spans(listing, architecture))
    products, strays = [], []
    for kernels, span in itertools.product(architecture.kernels, spans):
        surroundings = (span.start - NEARBY, span.start), (span.stop, span.stop + NEARBY)
        loop, before, after = (
            Loop(architecture, kernels, listing[span.start][0], [text for _, text in listing[start:stop]])
            for start, stop in [(span.start, span.stop), *surroundings]
        )
        if loop.is_product():
            products.append(loop)
        elif before.multiplies and after.multiplies and loop.only_counts():
            strays.append(loop)
    return architecture, products, strays


def shares_of_limit(loops: list[Loop], cpu: str) -> list[float]:
    architecture = loops[0].architecture
    lines = ["elsewhere:"]
    for code in (code for loop in loops for code in (loop.code, loop.multiplies)):
        lines += ["# LLVM-MCA-BEGIN", *(re.sub(r"0x\w+ <.*", "elsewhere", line) for line in code), "# LLVM-MCA-END"]
    options = [f"-mtriple={architecture.triple}", f"-mcpu={cpu}", f"-iterations={ITERATIONS}", "-json"]
    report = llvm("mca", *options, "-all-views=false", "-summary-view", source="\n".join(lines) + "\n")
    views = [region["SummaryView"] for region in json.loads(report)["CodeRegions"]]
    pairs = zip(views[::2], views[1::2], strict=True)
    return [ITERATIONS * alone["BlockRThroughput"] / whole["TotalCycles"] for whole, alone in pairs]


def largest(loops: list[Loop]) -> list[Loop]:
    """Of each kind, the loop with the most multiplications, and of those the tallest."""
    return list({loop.kind: loop for loop in sorted(loops, key=lambda x: (len(x.multiplies), x.spreads))}.values())


def show(loops: list[Loop], with_code: bool) -> None:
    cpus = loops[0].kernels.cpus
    shares = [shares_of_limit(loops, cpu) for cpu in cpus]
    titles = ["address", "loop", " converts", "sums", "multiplies", "instructions", "spills", "calls", *cpus]
    widths = [max(len(title), 7) for title in titles]
    print("", *(title.rjust(width) for title, width in zip(titles, widths, strict=True)))
    for index, loop in enumerate(loops):
        row = [f"{loop.address:x}", *loop.kind, loop.sums, len(loop.multiplies), len(loop.code), loop.spills]
        row += [loop.calls, *(f"{share[index]:.0%}" for share in shares)]
        print("", *(str(cell).rjust(width) for cell, width in zip(row, widths, strict=True)))
        if with_code:
            print(*(f"        {line}" for line in loop.code), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="a libautocast.so for x86-64 or Arm64")
    parser.add_argument("--all", action="store_true", help="list every loop, not only the largest and those that spill")
    parser.add_argument("--code", action="store_true", help="print the instructions too")
    options = parser.parse_args()

    architecture, found, strays = product_loops(options.library)
    faults = [f"The {loop.kernels.name} loop at {loop.address:x} was not unrolled." for loop in strays]
    for kernels in architecture.kernels:
        loops = [loop for loop in found if loop.kernels is kernels]
        print(f"{kernels.name}: {len(loops)} loops")
        if not loops:
            faults.append(f"{kernels.name} has no product loop.")
            continue
        full = largest(loops)
        # Large products spend their time in these. The others wait for memory.
        main_tiles = [loop for loop in full if loop.is_uncast_tile()]
        shown = [loop for loop in loops if options.all or loop in full or loop.spills or loop.calls]
        show(sorted(shown, key=lambda loop: (loop.kind, -len(loop.multiplies))), options.code)
        faults += [f"The {kernels.name} loop at {loop.address:x} makes a call." for loop in loops if loop.calls]
        spilling = [loop for loop in main_tiles if loop.spills * MULTIPLIES_PER_SPILL > len(loop.multiplies)]
        large_tiles = [loop for loop in loops if loop.is_uncast_tile() and loop.sums >= LARGE_TILE_SUMS]
        spilling += [loop for loop in large_tiles if loop.stores_vectors() and loop not in spilling]
        faults += [f"The {kernels.name} loop at {loop.address:x} spills." for loop in spilling]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
