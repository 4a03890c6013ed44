#!/usr/bin/env bash
# macOS and MSVC, whose linkers are not at hand: the crate passes `cargo check`, and CMake agrees with Rust on names.
source c_tests/platforms/common.sh
use_cross_toolchain
# clippy sees only the code for this machine.
export RUSTFLAGS=-Dwarnings

for target in aarch64-apple-darwin x86_64-pc-windows-msvc; do
    say $target
    quietly cargo check --release --locked --lib --target $target
    "$CMAKE" -DRUST_TARGET=$target -P c_tests/platforms/CheckNames.cmake
done
