#!/bin/sh
# Runs a Linux arm64 program under qemu-user, which says nothing of its speed. QEMU_CPU chooses the core.
# It takes the emulator that is installed, or else unpacks the system's package in the cache, without privilege.
set -eu

if [ $# -eq 0 ]; then
	echo "usage: $0 PROGRAM [ARGUMENT...]" >&2
	exit 2
fi

cache=${XDG_CACHE_HOME:-$HOME/.cache}/vkquant

# unpack FILE downloads the static emulator. From Debian 13 on, it is a link to that of qemu-user.
# shellcheck disable=SC2086 # one word for each option
unpack() (
	command -v apt-get >/dev/null && mkdir -p "$cache" && work=$(mktemp -d "$1.XXXXXX") || exit
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' INT TERM
	cd "$work" && mkdir -p lists/partial || exit
	options="-qq -o Dir::State::Lists=lists -o Dir::State=$work -o Dir::State::status=/var/lib/dpkg/status -o Dir::Cache=$work -o Debug::NoLocking=1"
	apt-get $options update </dev/null >/dev/null 2>&1 || true
	for package in qemu-user-static qemu-user; do
		apt-get $options download $package </dev/null 2>/dev/null || continue
		dpkg --fsys-tarfile "$package"_*.deb | tar -x --wildcards './usr/bin/qemu-aarch64*' || continue
		for emulator in usr/bin/qemu-aarch64-static usr/bin/qemu-aarch64; do
			if "$emulator" --version >/dev/null 2>&1; then
				mv "$(readlink -f "$emulator")" "$1"
				exit
			fi
		done
	done
	exit 1
)

qemu=$(command -v qemu-aarch64 || command -v qemu-aarch64-static || echo "$cache/qemu-aarch64")
if [ ! -x "$qemu" ] && ! unpack "$qemu"; then
	echo "with-qemu.sh: no qemu-aarch64: install your system's package of qemu-user" >&2
	exit 1
fi
# This core has SDOT and little that is newer, so an instruction that the tier may not assume will trap.
export QEMU_CPU="${QEMU_CPU:-cortex-a76}"
exec "$qemu" "$@"
