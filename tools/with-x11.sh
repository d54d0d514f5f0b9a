#!/bin/sh
# Runs a command on a virtual X display of its own, with cgo and the headers that GLFW builds against. It never prompts.
# What is lacking comes from apt, as root: Xvfb looks for its keyboard compiler at a fixed path, so it cannot be unpacked.
set -eu

if [ $# -eq 0 ]; then
	echo "usage: $0 COMMAND [ARGUMENT...]" >&2
	exit 2
fi

debs='gcc libc6-dev xvfb libx11-dev libxcursor-dev libxrandr-dev libxinerama-dev libxi-dev libxxf86vm-dev libgl-dev'
say() { echo "with-x11.sh: $*" >&2; }

ready() {
	command -v Xvfb >/dev/null &&
		printf '#include <%s.h>\n' GL/glx X11/Xcursor/Xcursor X11/extensions/Xrandr X11/extensions/Xinerama \
			X11/extensions/XInput2 X11/extensions/xf86vmode | ${CC:-cc} -E - >/dev/null 2>&1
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
	$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends --no-upgrade $debs >/dev/null </dev/null
}

if ! ready && ! { from_apt && ready; }; then
	say "needs Xvfb, a C compiler and X11's headers (Debian, Ubuntu: sudo apt-get install $debs)"
	exit 1
fi

work=$(mktemp -d)
mkfifo "$work/display"
# Xvfb picks a free display, and writes its number once it is ready. Without -noreset it restarts after each client.
Xvfb -displayfd 3 -nolisten tcp -noreset 3>"$work/display" >"$work/log" 2>&1 &
server=$!
trap 'kill "$server" 2>/dev/null && wait "$server"; rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
if ! read -r number <"$work/display"; then
	say "Xvfb did not start: $(cat "$work/log")"
	exit 1
fi
DISPLAY=:$number CGO_ENABLED=1 "$@"
