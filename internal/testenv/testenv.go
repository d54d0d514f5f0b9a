// Package testenv tells tests what the machine and the make target give them.
package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// Full reports whether to run whole cross products in place of pairwise samples.
func Full() bool { return os.Getenv("VKQUANT_TEST_FULL") == "1" }

// Long reports whether there is time for whole pairwise samples on a software driver, which takes seconds to compile
// each pipeline.
func Long() bool { return Full() || os.Getenv("VKQUANT_TEST_LONG") == "1" }

// Validate reports whether to run under Vulkan's validation layer.
func Validate() bool { return os.Getenv("VKQUANT_TEST_VALIDATE") == "1" }

// NeedVulkan takes the results of gpu.List, and returns a function that calls [Missing] if it failed.
func NeedVulkan[T any](_ T, err error) func(testing.TB) {
	return func(t testing.TB) {
		t.Helper()
		if err != nil {
			Missing(t, "a Vulkan driver ("+err.Error()+")", "run the tests under tools/with-vulkan.sh")
		}
	}
}

// Missing skips a test that lacks something outside the repository, or fails it where skips are forbidden.
// go test hides skips, so each is also appended to the file that VKQUANT_TEST_SKIPS names.
func Missing(t testing.TB, what, remedy string) {
	t.Helper()
	line := t.Name() + " needs " + what + ": " + remedy
	if os.Getenv("VKQUANT_TEST_STRICT") == "1" {
		t.Fatal(line)
	}
	if path := os.Getenv("VKQUANT_TEST_SKIPS"); path != "" {
		f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		if _, err := f.WriteString(line + "\n"); err != nil {
			t.Fatal(err)
		}
	}
	t.Skip(line)
}

// Root returns the folder that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatal("no go.mod above the working directory")
		}
		dir = filepath.Dir(dir)
	}
}

// Data returns the path of a slash-separated name under the top-level testdata folder.
func Data(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(Root(t), "testdata", filepath.FromSlash(name))
}
