#!/bin/sh
# Runs a command with RADV, Mesa's driver for AMD cards, which compiles for any card that RADV_FORCE_FAMILY names.
# It unpacks the system's package in the cache, without privilege, or else takes the driver that is installed.
set -eu

if [ $# -eq 0 ]; then
	echo "usage: $0 COMMAND [ARGUMENT...]" >&2
	exit 2
fi

cache=${XDG_CACHE_HOME:-$HOME/.cache}/vkquant
say() { echo "with-radv.sh: $*" >&2; }

# unpack DIR downloads the driver, the loader and whatever they need that the system lacks.
# shellcheck disable=SC2086 # one word for each package
unpack() (
	command -v apt-get >/dev/null && mkdir -p "$cache" && work=$(mktemp -d "$1.XXXXXX") || exit
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' INT TERM
	cd "$work" && mkdir -p lists/partial root || exit
	options="-o Dir::State::Lists=lists -o Dir::State=$work -o Dir::State::status=/var/lib/dpkg/status -o Dir::Cache=$work -o Debug::NoLocking=1"
	apt() { apt-get $options "$@" </dev/null; }
	say "unpacking mesa-vulkan-drivers in $1"
	release=
	# Debian 12's own RADV has no cooperative matrices, so its backport comes from the same mirror.
	if [ "$system" = debian-12 ]; then
		# shellcheck disable=SC2016 # apt's variable, not the shell's
		mirror=$(apt indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' 'Component: main' | head -n 1)
		printf 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n' "$mirror" bookworm "$mirror" bookworm-backports >sources.list
		options="$options -o Dir::Etc::SourceList=$work/sources.list -o Dir::Etc::SourceParts=-"
		release='-t bookworm-backports'
	fi
	apt -qq update >/dev/null 2>&1 || true
	debs='libvulkan1 mesa-vulkan-drivers'
	lacking=$(apt --simulate install --no-install-recommends $release $debs | awk '$1 == "Inst" { print $2 }')
	apt -qq download $release $debs $lacking 2>/dev/null || exit
	for deb in ./*.deb; do dpkg -x "$deb" root || exit; done
	[ -e "$1" ] || mv root "$1"
)

# shellcheck disable=SC1091 # what is unpacked fits one release of the system
system=$(. /etc/os-release && echo "$ID-${VERSION_ID:-}")
root=$cache/radv-$system
if [ -d "$root" ] || unpack "$root"; then
	for library in "$root"/usr/lib/*/libvulkan_radeon.so; do :; done
	driver=$root/radv.json
	printf '{"file_format_version": "1.0.0", "ICD": {"library_path": "%s", "api_version": "1.3.0"}}\n' "$library" >"$driver.$$"
	mv "$driver.$$" "$driver"
	export LD_LIBRARY_PATH="${library%/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
else
	for driver in /usr/share/vulkan/icd.d/radeon_icd*.json; do
		case $driver in *"$(uname -m)"*) break ;; esac
	done
	if [ ! -e "$driver" ]; then
		say "no RADV: install your system's package of Mesa's Vulkan drivers"
		exit 1
	fi
	say "using the installed driver, $driver"
	library=$(ls /usr/lib*/libvulkan_radeon.so /usr/lib/*/libvulkan_radeon.so 2>/dev/null | head -n 1)
fi
# Mesa 23 renamed this card, and an unknown name aborts the process.
if [ "${RADV_FORCE_FAMILY:-}" = gfx1100 ] && grep -qs NAVI31 "$library"; then
	RADV_FORCE_FAMILY=navi31
fi
export VK_DRIVER_FILES="$driver" VK_ICD_FILENAMES="$driver"
exec "$@"
