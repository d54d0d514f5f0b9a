#!/bin/sh
# Prints the prefix of a pinned conda-forge environment, and creates it first if need be.
#   driver    lavapipe (Mesa's software Vulkan driver), the loader and the validation layer
#   compiler  glslc, spirv-val and the Vulkan registry, vk.xml
#   mpi       MPICH, with its mpirun
#   linter    golangci-lint, which takes minutes to build from source
set -eu

case ${1:-} in
driver) pins='mesa-lavapipe=26.2.3 libvulkan-loader=1.4.341.0 vulkan-validation-layers=1.4.341.0' ;;
compiler) pins='shaderc=2026.3 glslang=16.6.0 spirv-tools=2026.4 libvulkan-headers=1.4.341.0' ;;
mpi) pins='mpich=5.0.2' ;;
linter) pins='golangci-lint=2.12.2' ;;
*)
	echo "usage: $0 driver|compiler|mpi|linter" >&2
	exit 2
	;;
esac

cache=${XDG_CACHE_HOME:-$HOME/.cache}/vkquant
# The name follows the pins, so checkouts with different pins do not undo each other.
prefix=$cache/$1-$(echo "$pins" | cksum | cut -d' ' -f1)

# An environment holds its own path and cannot be renamed into place, so a last file marks it as whole.
if [ ! -e "$prefix/.complete" ]; then
	if ! command -v micromamba >/dev/null; then
		echo "toolchain.sh: the $1 comes from conda-forge ($pins): install micromamba and run this again" >&2
		exit 1
	fi
	mkdir -p "$cache"
	exec 9>"$prefix.lock"
	if command -v flock >/dev/null; then flock 9; fi
	if [ ! -e "$prefix/.complete" ]; then
		echo "toolchain.sh: installing $pins in $prefix" >&2
		rm -rf "$prefix"
		# shellcheck disable=SC2086 # one word for each pin
		micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $pins >&2 </dev/null
		touch "$prefix/.complete"
	fi
fi
echo "$prefix"
