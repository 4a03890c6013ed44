#!/usr/bin/env bash
# Prints the bin folder of the oldest Rust that the crate supports, with its source and the standard libraries for
# Arm64 Linux, macOS and Windows (MSVC). Installs it from conda-forge first if it is missing.
#
#   PATH=$(scripts/toolchain.sh):$PATH CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc cargo build ...
#
# AUTOCAST_RUST_DIR picks another folder. It may be a toolchain of rustup's that has those components.
set -euo pipefail

version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' "$(dirname "$0")/../Cargo.toml").0
prefix=${AUTOCAST_RUST_DIR:-$HOME/.cache/autocast-rust}
targets=(aarch64-unknown-linux-gnu aarch64-apple-darwin x86_64-pc-windows-msvc)

missing=()
[ -x "$prefix/bin/cargo" ] || missing+=(rust)
[ -d "$prefix/lib/rustlib/src" ] || missing+=(rust-src)
for target in "${targets[@]}"; do
    [ -d "$prefix/lib/rustlib/$target/lib" ] || missing+=("rust-std-$target")
done

if [ ${#missing[@]} -gt 0 ]; then
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "$prefix lacks ${missing[*]} $version. Put micromamba, mamba or conda on PATH to have them installed," \
            "or set AUTOCAST_RUST_DIR to a toolchain that has them." >&2
        exit 1
    fi
    echo "Installing ${missing[*]} $version into $prefix" >&2
    verb=create
    [ -d "$prefix/conda-meta" ] && verb=install
    "$conda" "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "${missing[@]/%/=$version}" >&2
fi
echo "$prefix/bin"
