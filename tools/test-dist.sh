#!/bin/sh
# Uses the last commit as a stranger would, outside the checkout: a real model runs from this machine's archive, and
# from a Go program that gets the module from a git URL. It also checks --version for each way of building.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
module=github.com/vkquant/vkquant
model=HuggingFaceTB/SmolLM2-135M-Instruct
question='What is the capital of France?'
tag=v0.999.0
platform=$(go env GOHOSTOS)/$(go env GOHOSTARCH)

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
cd "$work"

fail() {
	echo "test-dist.sh: $*" >&2
	exit 1
}

# expect WHAT TEXT COMMAND... fails unless the command succeeds and prints the text.
expect() {
	what=$1 text=$2
	shift 2
	output=$("$@" </dev/null) || fail "$what failed"
	case $output in
	*"$text"*) echo "ok: $what: $output" ;;
	*) fail "$what printed '$output', without '$text'" ;;
	esac
}

git -c advice.detachedHead=false clone --quiet "$root" clone
git -C clone tag --force "$tag"
export CGO_ENABLED=0

MAKEFLAGS='' make --silent -C clone dist PLATFORMS="$platform"
(cd clone/dist && if command -v sha256sum >/dev/null; then sha256sum -c SHA256SUMS; else shasum -a 256 -c SHA256SUMS; fi)
folder=vkquant-$tag-${platform%/*}-${platform#*/}
tar -xzf "clone/dist/$folder.tar.gz"
for name in LICENSE README.md docs/installing.md; do cmp "clone/$name" "$folder/$name"; done
grep -q '^github.com/ebitengine/purego v.*LICENSE' "$folder/THIRD_PARTY_NOTICES.txt" || fail "the notices lack purego's licence"
expect "the archive's version" "vkquant $tag " "$folder/vkquant" --version
expect "the archive" Paris "$folder/vkquant" run "$model" -q fp8 --temperature 0 -n 16 -p "$question"

# The module comes from the clone, and its dependencies from the user's cache where it has them. With -trimpath the
# builds reuse what make dist compiled.
git config --file gitconfig "url.file://$work/clone.insteadOf" "https://$module"
GOPROXY=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
export GOPROXY GIT_CONFIG_GLOBAL="$work/gitconfig" GOPRIVATE=$module GOMODCACHE="$work/modules" GOBIN="$work/bin" GOFLAGS=-trimpath
mkdir app
cat >app/main.go <<GO
package main

import (
	"context"
	"fmt"
	"log"

	"$module/model"
)

func main() {
	ctx := context.Background()
	m, err := model.Load(ctx, "$model", model.Options{Scheme: "fp8"})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	reply, err := m.Generate(ctx, model.Request{
		Messages: []model.Message{{Role: "user", Content: "$question"}}, MaxTokens: 16, Sampling: model.Sampling{Temperature: new(0.0)},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.Text)
}
GO
go -C app mod init example.com/app 2>/dev/null
go -C app mod edit -require "$module@$tag"
# Go refuses a module whose files make no valid zip.
go -C app build -mod=mod 2>log || fail "the program does not build: $(cat log)"
expect "a Go program" Paris app/app
bytes=$(wc -c <"modules/cache/download/$module/@v/$tag.zip")
[ "$bytes" -lt 20000000 ] || fail "the module's zip has grown to $bytes bytes"
echo "ok: the module's zip has $bytes bytes"

go install "$module/cmd/vkquant@$tag" 2>log || fail "go install failed: $(cat log)"
expect "go install's version" "vkquant $tag " bin/vkquant --version

git -C clone archive --prefix source/ HEAD | tar -x
go -C source build ./cmd/vkquant 2>log || fail "the source archive does not build: $(cat log)"
expect "a source archive's version, which needs export-subst for version.go in .gitattributes" "vkquant $tag " source/vkquant --version
