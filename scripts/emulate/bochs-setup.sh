#!/usr/bin/env bash
# Prints a folder that holds Bochs 3.0 and a guest for it, and fills it first if need be. BOCHS_DIR picks another.
#
# Debian 12's Bochs has no AMX, so Debian 13's is unpacked with its own C library. The downloads go through a private
# apt state, which leaves the system's sources alone.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/emulate/packages.sh
source "$here/packages.sh"

folder=$(realpath -m "${BOCHS_DIR:-$HOME/.cache/autocast-bochs}")

private_apt() {
    "$1" -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::sourcelist="$work/sources.list" \
        -o Dir::Etc::sourceparts=- -o Dir::State::lists="$work/lists" -o Dir::Cache="$work/cache" "${@:2}"
}

# unpack SUITE FOLDER PACKAGE...
unpack() {
    local suite=$1 into=$2 archive
    shift 2
    private_apt apt-get download "${@/%//$suite}"
    for archive in *.deb; do
        dpkg -x "$archive" "$into"
        rm "$archive"
    done
}

# Bochs 3.0 takes the upper half of vcvtne2ps2bf16's result from the wrong operand, as its second loop goes on with
# the first one's index. Building Bochs takes minutes, so this mends the machine code of that loop's base address:
#   lea r15, [rsp+16]; lea rbx, [rsp+144] (which rbx holds already)  ->  mov r15, r13; neg r15; lea r15, [rsp+4*r15+16]
mend_conversion() {
    perl -0777 -i -pe '
        my ($wrong, $right) = map { pack "H*", $_ . "448d34c500000000" }
            "4c8d7c2410488d9c2490000000", "4d89ef49f7df4e8d7cbc106690";
        s/\Q$wrong\E/$right/g == 1 or warn "This is another build of Bochs, whose casts to bf16 may be wrong.\n"
    ' "$folder/root/usr/bin/bochs-bin"
}

fetch() {
    local mirror suite version
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    for suite in bookworm trixie; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?apt has no source for Debian 12}" \
            "$suite main"
    done >sources.list
    private_apt apt-get update
    unpack trixie "$folder/root" bochs bochs-term bochsbios vgabios libc6 libstdc++6 libgcc-s1 libltdl7
    unpack bookworm "$folder/root" isolinux syslinux-common
    mend_conversion

    version=$(private_apt apt-cache depends linux-image-cloud-amd64/bookworm | sed -n 's/.*Depends: linux-image-//p')
    unpack bookworm kernel "linux-image-$version" "linux-headers-$version" \
        "linux-headers-${version%-cloud-amd64}-common" linux-kbuild-6.1
    cp "kernel/boot/vmlinuz-$version" "$folder/vmlinuz"
    build_module "$work/kernel/usr/src/linux-headers-$version"
}

# build_module HEADERS
build_module() {
    sed -i "s| /usr/src/| $(dirname "$1")/|" "$1/Makefile"
    mkdir module
    cp "$here/enable_amx.c" module/
    echo 'obj-m := enable_amx.o' >module/Makefile
    MAKEFLAGS='' make -s -C "$1" M="$work/module" CONFIG_DEBUG_INFO_BTF_MODULES= modules
    strip -g -o "$folder/enable_amx.ko" module/enable_amx.ko
}

# The libraries are those that Bochs takes from the system, and libelf1 is for the kernel's build tools.
need_packages cpio xorriso libgtk-3-0 libsamplerate0 libreadline8 libncurses6 libelf1
mkdir -p "$folder"
exec 9>"$folder/lock"
flock 9
if [ ! -f "$folder/enable_amx.ko" ]; then
    echo "Fetching Bochs and a Linux kernel into $folder" >&2
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work/lists/partial" "$work/cache"
    cd "$work"
    fetch >&2
fi
echo "$folder"
