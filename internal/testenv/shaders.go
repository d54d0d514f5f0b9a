package testenv

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// FreshShaders fails unless the sources and SPIR-V in dir are those that tools/shaderc last listed. It needs no compiler.
func FreshShaders(t testing.TB, dir string) {
	t.Helper()
	files := os.DirFS(dir)
	read := func(path string) []byte {
		data, err := fs.ReadFile(files, path)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var found []string
	for _, pattern := range []string{"*.comp", "*.glsl", "spv/*.spv", "spv/emulated/*.spv"} {
		paths, _ := fs.Glob(files, pattern)
		for _, path := range paths {
			found = append(found, fmt.Sprintf("%x  %s\n", sha256.Sum256(read(path)), path))
		}
	}
	if slices.Sort(found); !slices.Equal(found, slices.Sorted(strings.Lines(string(read("spv/SHA256SUMS"))))) {
		t.Error("the SPIR-V is stale: run make generate")
	}
}
