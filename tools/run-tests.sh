#!/bin/sh
# Runs `go test ARGUMENT...` on a software Vulkan driver and MPICH, then lists what was skipped, which go test does not show.
set -eu

VKQUANT_TEST_SKIPS=$(mktemp)
export VKQUANT_TEST_SKIPS
# What a developer has tuned must not change the kernels that the tests run.
export VKQUANT_UNTUNED=1
trap 'rm -f "$VKQUANT_TEST_SKIPS"' EXIT

# Without micromamba the tests take the system's MPICH, or skip.
if [ -z "${VKQUANT_TEST_MPIRUN:-}" ] && [ "$(uname -s)" = Linux ] && command -v micromamba >/dev/null; then
	prefix=$("$(dirname "$0")/toolchain.sh" mpi) && export VKQUANT_TEST_MPIRUN="$prefix/bin/mpirun"
fi

status=0
"$(dirname "$0")/with-vulkan.sh" go test -count=1 "$@" || status=$?
if [ -s "$VKQUANT_TEST_SKIPS" ]; then
	echo "Skipped, with the number of tests:"
	sed 's/^[^ ]* //' "$VKQUANT_TEST_SKIPS" | sort | uniq -c
fi
exit "$status"
