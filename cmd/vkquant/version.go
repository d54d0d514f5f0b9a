package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// version overrides all else, with -ldflags "-X main.version=v1.2.3".
var version string

// archived is filled in by git archive, as .gitattributes asks: the commit's time, its hash and any tag before it.
const archived = "$Format:%ct %H %(describe:tags=true,match=v[0-9]*)$"

type versionFlag bool

// BeforeReset answers before kong asks for a command.
func (versionFlag) BeforeReset(parser *kong.Kong) error {
	var built string
	if info, ok := debug.ReadBuildInfo(); ok {
		built = info.Main.Version
	}
	name := chooseVersion(version, archived, built)
	if _, err := fmt.Fprintf(parser.Stdout, "vkquant %s %s %s/%s\n", name, runtime.Version(), runtime.GOOS, runtime.GOARCH); err != nil {
		return err
	}
	parser.Exit(0)
	return nil
}

// chooseVersion trusts an archive's stamp over Go's, which may describe another repository that it was unpacked in.
func chooseVersion(linked, archived, built string) string {
	if built == "(devel)" {
		built = ""
	}
	return cmp.Or(linked, archiveVersion(archived), built, "devel")
}

func archiveVersion(stamp string) string {
	fields := strings.Fields(stamp)
	if len(fields) < 2 {
		return ""
	}
	seconds, err := strconv.ParseInt(fields[0], 10, 64)
	switch {
	case err != nil:
		return ""
	case len(fields) > 2 && strings.HasPrefix(fields[2], "v"):
		return fields[2]
	}
	// The name that Go gives a commit with no tag before it.
	return fmt.Sprintf("v0.0.0-%s-%.12s", time.Unix(seconds, 0).UTC().Format("20060102150405"), fields[1])
}
