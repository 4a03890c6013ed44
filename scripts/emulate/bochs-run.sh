#!/usr/bin/env bash
# bochs-run.sh PROGRAM [ARGUMENT...]: runs an x86-64 Linux program on an emulated CPU, and exits with its status.
# The guest gets the AC_* variables, and each program that an argument names by its absolute path, with its shared
# libraries. So one boot can serve several: bochs-run.sh /bin/sh -c '"$0" && "$1"' /path/to/one /path/to/another
# Both outputs arrive on standard output at the end.
#
#   BOCHS_CPU       sapphire_rapids (the default), corei7_skylake_x, or another model of Bochs's
#   BOCHS_AMX       granted (the default) or refused: the answer to a request for the tiles; absent: a system that
#                   does not support them
#   BOCHS_SECONDS   the limit on the emulator's CPU time, 600 by default
set -euo pipefail
here=$(dirname "$(realpath "$0")")
program=$(realpath --canonicalize-existing "${1:?usage: bochs-run.sh PROGRAM [ARGUMENT...]}")
amx=${BOCHS_AMX:-granted}
if [[ ! $amx =~ ^(granted|refused|absent)$ ]]; then
    echo "BOCHS_AMX is $amx, not granted, refused or absent." >&2
    exit 2
fi
bochs=$("$here/bochs-setup.sh")
root=$bochs/root
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

guest=$work/guest
mkdir -p "$guest"/{proc,sys,dev,tmp,lib,lib64} "$work/disc"
for file in "$program" "${@:2}"; do
    [[ $file == /* && -f $file && -x $file ]] || continue
    mkdir -p "$guest/${file%/*}"
    strip -o "$guest/$file" "$file"
    { ldd "$file" 2>/dev/null || true; } | while read -r name _ path _; do
        case $name:$path in
        /*) cp "$name" "$guest/lib64/" ;;
        *:/*) [ -f "$guest/lib/$name" ] || strip -o "$guest/lib/$name" "$path" ;;
        esac
    done
done
printf '%s\0' "$program" "${@:2}" >"$guest/arguments"
LD_LIBRARY_PATH=/lib TERM=dumb env -0 | grep -zE '^(AC_[A-Z_]+|LD_LIBRARY_PATH|TERM)=' >"$guest/environment"
cp "$bochs/enable_amx.ko" "$guest/"
gcc -Wall -Wextra -Wpedantic -Werror -O1 -s -static -o "$guest/init" "$here/bochs_init.c"

cd "$work"
(cd guest && find . | cpio --create --format newc --quiet) >disc/initrd
cp "$bochs/vmlinuz" "$root/usr/lib/ISOLINUX/isolinux.bin" "$root/usr/lib/syslinux/modules/bios/ldlinux.c32" disc/
# Linux 6.1 panics when it enables this emulator's tiles itself; bochs_init.c does that instead.
cat >disc/isolinux.cfg <<END
default linux
label linux
  kernel vmlinuz
  append initrd=initrd console=ttyS0,115200 quiet nokaslr mitigations=off cryptomgr.notests panic=-1 reboot=t \
acpi=off clearcpuid=amx_tile,fsrm BOCHS_AMX=$amx
END
xorriso -report_about SORRY -as mkisofs -quiet -o disc.iso -b isolinux.bin -c boot.cat -no-emul-boot \
    -boot-load-size 4 -boot-info-table disc 2>&1 | { grep -Ev '^(xorriso [0-9]|$)' >&2 || true; }
cat >bochsrc <<END
megs: 512
cpu: model=${BOCHS_CPU:-sapphire_rapids}, count=1, ips=100000000, reset_on_triple_fault=0, ignore_bad_msrs=1
romimage: file=$root/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$root/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial
display_library: term
clock: sync=none
sound: driver=dummy
speaker: enabled=0
log: bochs.log
panic: action=fatal
error: action=ignore
END

# Bochs wants a terminal, which `script` gives it. Its own status says nothing about the guest's. It never sleeps, even
# for an idle guest, so CPU time catches every hang, and other work on the host does not count against it.
libraries=$root/usr/lib/x86_64-linux-gnu
seconds=${BOCHS_SECONDS:-600}
command=(prlimit --cpu="$seconds" --core=0 "$libraries/ld-linux-x86-64.so.2"
    --library-path "$libraries" "$root/usr/bin/bochs-bin" -q -f bochsrc)
touch serial bochs.log
TERM=xterm LTDL_LIBRARY_PATH=$libraries/bochs/plugins BXSHARE=$root/usr/share/bochs \
    script --quiet --command "${command[*]@Q}" terminal.log </dev/null >/dev/null || true

tr -d '\r' <serial >output
status=$(sed -n 's/.*GUEST-EXIT //p' output)
if [ -z "$status" ]; then
    tail -n 30 terminal.log bochs.log output >&2
    echo "The guest did not finish $program: it crashed, or used up its $seconds s of CPU time (BOCHS_SECONDS)." >&2
    exit 124
fi
sed -z 's/.*GUEST-BEGIN\n//; s/GUEST-EXIT .*//' output
exit "$status"
