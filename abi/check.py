"""Guards the promise that a program built against one release runs against every later one.

promised.txt lists the header's functions, constants, types and struct layouts, one fact a line. It may only grow.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
HEADER = FOLDER.parent / "include" / "autocast.h"
PROMISED = FOLDER / "promised.txt"

CONSTANT = r"^#define (AC_\w+) "
STRUCT = r"typedef struct (\w+) \{(.*?)\} \w+;"
ALIAS = r"typedef ([\w ]+) (\w+);"
FUNCTION = r"(\w[\w *]*?) ?\b(ac_\w+)\(([^()]*)\);"
FORWARD_DECLARATION = r"struct \w+;"
DECLARATOR = r"(.*?) ?\b(\w+)(\[\w+\])?"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=FOLDER, check=True, stdout=subprocess.PIPE, text=True).stdout


def split_declarator(text: str) -> tuple[str, str]:
    """The type and the name in a parameter or a field."""
    found = re.fullmatch(DECLARATOR, text.strip().replace("struct ", ""))
    if not found:
        sys.exit(f"{HEADER} has a declaration that this script cannot read: {text}")
    return found[1] + (found[3] or ""), found[2]


def measure(lines: Iterable[tuple[str, ...]]) -> list[str]:
    """Has the C compiler fill in each line: a text with {} for each of the integer expressions that follow it."""
    program = ["#include <stdio.h>", f'#include "{HEADER.as_posix()}"', "int main(void) {"]
    for text, *expressions in lines:
        arguments = "".join(f", (long long)({expression})" for expression in expressions)
        program.append(f'printf("{text.replace("{}", "%lld")}\\n"{arguments});')
    with tempfile.TemporaryDirectory() as folder:
        source, executable = Path(folder, "measure.c"), Path(folder, "measure.exe")
        source.write_text("\n".join([*program, "}\n"]))
        output_of(*shlex.split(os.environ.get("CC", "cc")), "-std=c11", source, "-o", executable)
        return output_of(executable).splitlines()


def facts_of_header() -> set[str]:
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", HEADER.read_text(), flags=re.DOTALL)
    lines: list[tuple[str, ...]] = [(f"constant {name} = {{}}", name) for name in re.findall(CONSTANT, text, re.M)]
    text = re.sub(r"#ifdef __cplusplus.*?#endif|#[^\n]*", "", text, flags=re.DOTALL)
    text = " ".join(text.split())
    for name, fields in re.findall(STRUCT, text):
        lines.append((f"struct {name}: {{}} bytes, aligned to {{}}", f"sizeof({name})", f"_Alignof({name})"))
        for kind, field in map(split_declarator, fields.split(";")[:-1]):
            if field != "reserved":  # which a later release may give a meaning
                lines.append((f"struct {name}.{field}: {kind} at {{}}", f"offsetof({name}, {field})"))
    lines += [(f"type {name} = {kind}",) for kind, name in re.findall(ALIAS, text)]
    for result, name, parameters in re.findall(FUNCTION, text):
        kinds = [split_declarator(each)[0] for each in parameters.split(",") if each != "void"]
        lines.append((f"function {name}({', '.join(kinds)}) -> {result}",))
    if rest := re.sub("|".join([STRUCT, ALIAS, FUNCTION, FORWARD_DECLARATION]), "", text).strip():
        sys.exit(f"{HEADER} has declarations that this script cannot read: {rest}")
    return set(measure(lines))


def facts_of_history() -> set[str]:
    if output_of("git", "rev-parse", "--is-shallow-repository").strip() == "true":
        sys.exit("This clone lacks the history to compare with; run `git fetch --unshallow`.")
    commits = output_of("git", "log", "--full-history", "--diff-filter=d", "--format=%H", "--", PROMISED).split()
    return {fact for commit in commits for fact in output_of("git", "show", f"{commit}:./{PROMISED.name}").splitlines()}


def refuse(facts: set[str], complaint: str) -> None:
    if facts:
        sys.exit("\n    ".join([complaint, *sorted(facts)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="add what is new in the header to the list")
    parser.add_argument("--history", action="store_true", help="also check that no commit's list had more")
    options = parser.parse_args()

    promised, current = set(PROMISED.read_text().splitlines()), facts_of_header()
    refuse(promised - current, "The header has changed or dropped these, which breaks programs that are already built:")
    if options.update:
        PROMISED.write_text("".join(f"{fact}\n" for fact in sorted(current)))
    else:
        refuse(current - promised, "These are new. If they can be kept for good, add them to the list with `make abi`:")
    if options.history:
        refuse(facts_of_history() - current, f"An earlier {PROMISED.name} promised these, and they are gone:")
    print(f"The header keeps all {len(current)} promises.")


if __name__ == "__main__":
    main()
