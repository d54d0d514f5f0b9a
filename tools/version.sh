#!/bin/sh
# Prints the version of this checkout, or nothing if it is not one. Go stamps none in a git worktree or with -buildvcs=false.
cd "$(dirname "$0")/.." && [ -e .git ] || exit 0
version=$(git describe --tags --match 'v[0-9]*' 2>/dev/null ||
	TZ=UTC git log -1 --no-show-signature --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h 2>/dev/null) || exit 0
[ -z "$(git status --porcelain)" ] || version=$version+dirty
echo "$version"
