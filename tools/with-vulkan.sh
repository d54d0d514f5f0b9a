#!/bin/sh
# Runs a command with lavapipe, Mesa's software Vulkan driver, and the validation layer. It never prompts.
# They come from the first of these that works: conda-forge, the system as it is, apt, apt's packages unpacked
# in the cache. VKQUANT_TEST_VALIDATE=1 tells the tests that the layer is there.
set -eu

if [ $# -eq 0 ]; then
	echo "usage: $0 COMMAND [ARGUMENT...]" >&2
	exit 2
fi

tools=$(dirname "$0")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/vkquant
debs='libvulkan1 mesa-vulkan-drivers vulkan-validationlayers'
layer_json=share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json
unset VKQUANT_TEST_VALIDATE

say() { echo "with-vulkan.sh: $*" >&2; }

# first prints the first of its arguments that exists.
first() {
	for path; do
		if [ -e "$path" ]; then
			echo "$path"
			return
		fi
	done
	return 1
}

# lavapipe_in prints the manifest of the driver under a prefix.
lavapipe_in() { first "$1/share/vulkan/icd.d/lvp_icd.$(uname -m).json" "$1"/share/vulkan/icd.d/lvp_icd*.json; }

# relocate MANIFEST LIBDIR COPY writes a copy of a manifest that names its library in LIBDIR.
relocate() {
	[ -e "$3" ] && return
	sed "s|\(\"library_path\": *\"\)\([^\"]*/\)*|\1$2/|" "$1" >"$3.$$" && mv "$3.$$" "$3"
}

# use PREFIX LIBDIR SEARCHDIR selects the driver and layer of a prefix that the system knows nothing of.
use() {
	manifest=$(lavapipe_in "$1") &&
		mkdir -p "$1/layers" &&
		relocate "$manifest" "$2" "$1/lavapipe.json" &&
		relocate "$1/$layer_json" "$2" "$1/layers/validation.json" || return
	driver=$1/lavapipe.json
	export VK_LAYER_PATH="$1/layers" VKQUANT_TEST_VALIDATE=1
	export LD_LIBRARY_PATH="$3${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
}

from_conda() {
	[ "$(uname -s)" = Linux ] || return
	if command -v micromamba >/dev/null; then
		prefix=$("$tools/toolchain.sh" driver) || return
	else
		prefix=$("$tools/toolchain.sh" driver 2>/dev/null) || return
	fi
	# Only the loader goes on the search path: the other libraries would replace the system's in every program.
	mkdir -p "$prefix/loader"
	ln -s ../lib/libvulkan.so.1 "$prefix/loader/" 2>/dev/null || [ -e "$prefix/loader/libvulkan.so.1" ] || return
	use "$prefix" "$prefix/lib" "$prefix/loader"
}

from_system() {
	for prefix in /usr /usr/local /opt/homebrew; do
		driver=$(lavapipe_in "$prefix") || continue
		if [ -e "$prefix/$layer_json" ]; then
			export VKQUANT_TEST_VALIDATE=1
		else
			say "no validation layer, so Vulkan calls go unchecked (Debian, Ubuntu: sudo apt-get install vulkan-validationlayers)"
		fi
		return 0
	done
	return 1
}

# shellcheck disable=SC2086 # one word for each package
from_apt() {
	command -v apt-get >/dev/null || return
	as_root=
	if [ "$(id -u)" -ne 0 ]; then
		as_root='sudo -n'
		$as_root true 2>/dev/null || return
	fi
	say "installing $debs"
	$as_root apt-get -qq update >&2 </dev/null || true
	$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $debs >&2 </dev/null &&
		from_system
}

# unpack_debs DIR needs no privilege: apt keeps its lists in a scratch folder and only downloads what the system lacks.
# shellcheck disable=SC2086 # one word for each package
unpack_debs() (
	mkdir -p "$cache" && work=$(mktemp -d "$1.XXXXXX") || exit
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' INT TERM
	cd "$work" && mkdir -p lists/partial root || exit
	apt() { apt-get -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o Debug::NoLocking=1 "$@" </dev/null; }
	say "unpacking $debs in $1"
	apt -qq update >/dev/null 2>&1 || true
	lacking=$(apt --simulate install --no-install-recommends $debs | awk '$1 == "Inst" { print $2 }')
	[ -n "$lacking" ] && apt -qq download $lacking vulkan-validationlayers >&2 || exit
	for deb in ./*.deb; do dpkg -x "$deb" root || exit; done
	[ -e "$1" ] || mv root "$1"
)

from_unpacked() {
	command -v apt-get >/dev/null || return
	# shellcheck disable=SC1091 # what is unpacked fits one release of the system
	root=$cache/debs-$(. /etc/os-release && echo "$ID-${VERSION_ID:-}")
	[ -d "$root" ] || unpack_debs "$root" || return
	library=$(first "$root"/usr/lib/*/libvulkan_lvp.so) || return
	use "$root/usr" "${library%/*}" "${library%/*}"
}

if from_conda || from_system || from_apt || from_unpacked; then
	# Loaders before 1.3.207 know only the second name.
	export VK_DRIVER_FILES="$driver" VK_ICD_FILENAMES="$driver"
else
	say "no software Vulkan driver, so tests that need Vulkan may skip: install micromamba, or (Debian, Ubuntu) run: sudo apt-get install $debs"
fi
exec "$@"
