#!/bin/sh
# Builds the GPU kit for this kind of Linux machine: pack.sh ARCHIVE [LLAMA_BENCH]
set -eu

if [ $# -lt 1 ] || [ $# -gt 2 ]; then
	echo "usage: $0 ARCHIVE [LLAMA_BENCH]" >&2
	exit 2
fi
archive=$1 llama=${2:-}
root=$(cd "$(dirname "$0")/../.." && pwd)
say() { echo "pack.sh: $*" >&2; }
fail() {
	say "$@"
	exit 1
}
[ "$(uname -s)" = Linux ] || fail "the kit is for Linux, and is built there"
[ -z "$llama" ] || { [ -f "$llama" ] && [ -x "$llama" ]; } || fail "LLAMA_BENCH must be a program, and $llama is not"

mkdir -p "$(dirname "$archive")"
work=$(mktemp -d "$archive.XXXXXX")
work=$(cd "$work" && pwd)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
kit=$work/gpu-kit
mkdir -p "$kit/loader"

# carry_loader unpacks the system's packages of the loader and of EGL's, without which NVIDIA's driver does not start.
carry_loader() (
	command -v apt-get >/dev/null && mkdir -p "$work/apt/lists/partial" && cd "$work/apt" || exit
	apt() { apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o Debug::NoLocking=1 "$@" </dev/null >/dev/null 2>&1; }
	apt update || true
	apt download libvulkan1 libegl1 libglvnd0 || exit
	for deb in ./*.deb; do dpkg -x "$deb" . || exit; done
	for name in libvulkan.so.1 libEGL.so.1 libGLdispatch.so.0; do cp -L usr/lib/*/"$name" "$kit/loader/" || exit; done
	cat usr/share/doc/*/copyright >"$kit/loader/copyright"
)

# carry_llama copies the program, any back ends that it opens from its own folder, and the libraries that they need.
# The target keeps its own C library and Vulkan loader, and its C++ runtime unless the program brings one.
carry_llama() {
	mkdir -p "$kit/llama/bin" "$kit/llama/lib"
	program=$(readlink -f "$llama")
	cp "$program" "$kit/llama/bin/llama-bench"
	ldd "$program" >"$work/needs" || fail "$llama is not a dynamically linked program, as a build for Vulkan is"
	for backend in "${program%/*}"/libggml-*.so; do
		if [ -e "$backend" ] && ! grep -q "${backend##*/}" "$work/needs"; then
			cp -L "$backend" "$kit/llama/bin/"
			ldd "$backend" >>"$work/needs"
		fi
	done
	! grep -v libvulkan "$work/needs" | grep 'not found' >&2 || fail "$llama lacks those libraries"
	grep -q libvulkan "$work/needs" || fail "$llama was not built for Vulkan"
	sed -n 's/^[[:space:]]*\([^ /]*\) => \(\/.*\) (0x.*/\1 \2/p' "$work/needs" | while read -r name path; do
		case $name in
		libc.so* | libm.so* | libmvec.so* | libdl.so* | librt.so* | libpthread.so* | libvulkan.so*) continue ;;
		libstdc++.so* | libgcc_s.so*) case $path in /lib* | /usr/lib*) continue ;; esac ;;
		esac
		cp -L "$path" "$kit/llama/lib/$name"
	done
	chmod -R u+w "$kit/llama"
	# Two thirds of conda-forge's C++ runtime is debugging information.
	[ ! -e "$kit/llama/lib/libstdc++.so.6" ] || strip --strip-debug "$kit/llama/lib/libstdc++.so.6" 2>/dev/null || true
}

[ -z "$llama" ] || carry_llama
carry_loader || say "apt gave no Vulkan loader to carry, so the target needs its own libvulkan.so.1"
version=$("$root/tools/version.sh")
export CGO_ENABLED=0
go -C "$root" build -trimpath -ldflags "-s -w -X main.version=$version" -o "$kit/vkquant" ./cmd/vkquant
go -C "$root/tools" build -trimpath -ldflags "-s -w -X main.version=${version:-unknown}" -o "$kit/run" ./gpukit
cp "$root/tools/gpukit/peer_torch.py" "$root/LICENSE" "$kit/"
cp "$root/docs/gpu-kit.md" "$kit/README.md"

tar -C "$work" --owner=0 --group=0 --numeric-owner -czf "$work/archive" gpu-kit
bytes=$(wc -c <"$work/archive")
mv "$work/archive" "$archive"
echo "$archive: $(((bytes + 999999) / 1000000)) MB"
if [ "$bytes" -ge 50000000 ]; then
	[ -n "$llama" ] || fail "the kit must stay under 50 MB"
	say "this llama-bench takes the kit over 50 MB"
fi
