#!/bin/sh
# Plays a cargo of version $MOCK_VERSION on x86-64 Linux. To build, it writes its arguments and environment to
# $MOCK_FOLDER/call and makes the empty files $MOCK_OUTPUTS there.
set -eu
case $1 in
--version) printf 'release: %s\nhost: x86_64-unknown-linux-gnu\n' "$MOCK_VERSION" ;;
rustc) echo "note: native-static-libs: $MOCK_LIBRARIES" >&2 ;;
build)
    mkdir -p "$MOCK_FOLDER"
    cd "$MOCK_FOLDER"
    { echo "$*" && env; } >call
    for file in $MOCK_OUTPUTS; do : >"$file"; done
    ;;
esac
