#!/usr/bin/env bash
# Runs every linter over the tracked files of its kind, or only the linters named: scripts/lint.sh [LINTER...]
# It goes on after a failure, so that one run shows them all. Ruff and mypy are fetched into the build folder.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

linters=(rustfmt clippy clang-format ruff mypy shellcheck gofmt)
python_packages=(ruff==0.17.8 mypy==2.5.0)
venv=${BUILD:-build}/lint

# each_file PATTERN... -- COMMAND...: runs the command on the tracked files that match, if there are any.
each_file() {
    local patterns=()
    while [ "$1" != -- ]; do
        patterns+=("$1")
        shift
    done
    shift
    git ls-files -z -- "${patterns[@]}" | xargs -0 -r "$@"
}

# need COMMAND PACKAGE
need() {
    command -v "$1" >/dev/null && return
    echo "$1 is missing; Debian and Ubuntu have it in the package $2." >&2
    return 1
}

fetch_python_linters() {
    [ "$(cat "$venv/installed" 2>/dev/null)" = "${python_packages[*]}" ] && return
    "${PYTHON:-python3}" -m venv "$venv" &&
        "$venv/bin/pip" install --quiet --disable-pip-version-check "${python_packages[@]}" &&
        echo "${python_packages[*]}" >"$venv/installed"
}

lint() {
    case $1 in
    rustfmt) each_file '*Cargo.toml' -- -n 1 cargo fmt --check --manifest-path ;;
    clippy)
        each_file '*Cargo.toml' -- -I '{}' cargo clippy --quiet --all-targets --all-features --manifest-path '{}' \
            --target-dir target -- -D warnings
        ;;
    clang-format) # Other versions lay code out differently. cbindgen lays out autocast.h.
        need clang-format-14 clang-format-14 &&
            each_file '*.c' '*.h' '*.cpp' '*.hpp' ':!include/autocast.h' -- clang-format-14 --dry-run --Werror
        ;;
    ruff)
        fetch_python_linters && each_file '*.py' -- "$venv/bin/ruff" check --quiet &&
            each_file '*.py' -- "$venv/bin/ruff" format --quiet --diff
        ;;
    mypy) # One file at a time, as scripts in different folders may share a name.
        fetch_python_linters && each_file '*.py' ':!*test_*.py' ':!*tests/*' -- -n 1 \
            "$venv/bin/mypy" --no-error-summary --disallow-untyped-defs --ignore-missing-imports
        ;;
    shellcheck)
        need shellcheck shellcheck && {
            git ls-files '*.sh'
            git grep -lE '^#!.*[/ ](ba)?sh$' -- ':!*.md' ':!*.sh' ':!*.py' ':!*.rs'
            true
        } | xargs -d '\n' -r shellcheck --external-sources
        ;;
    gofmt) need gofmt golang-go && each_file '*.go' -- gofmt -d | { ! grep ''; } ;;
    *)
        echo "There is no linter called $1. There are: ${linters[*]}." >&2
        return 1
        ;;
    esac
}

[ $# -gt 0 ] || set -- "${linters[@]}"
failed=()
for linter; do
    echo "== $linter"
    lint "$linter" || failed+=("$linter")
done
if [ ${#failed[@]} -gt 0 ]; then
    echo "Failed: ${failed[*]}" >&2
    exit 1
fi
