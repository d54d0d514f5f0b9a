package main

import (
	"os"
	"testing"
	"testing/fstest"
)

func TestAFaultShowsOnlyOnItsPlatform(t *testing.T) {
	root := t.TempDir()
	if err := os.CopyFS(root, fstest.MapFS{
		"go.mod":       {Data: []byte("module m\ngo 1.26\n")},
		"a.go":         {Data: []byte("package m\n")},
		"b_windows.go": {Data: []byte("package m\nfunc b() { missing() }\n")},
		"c.go":         {Data: []byte("//go:build extra\n\npackage m\nvar c int = \"\"\n")},
	}); err != nil {
		t.Fatal(err)
	}
	for platform, passes := range map[string]bool{"linux/arm64": true, "windows/amd64": false, "linux/amd64/extra": false, "none/none": false} {
		if err := check(root, platform); (err == nil) != passes {
			t.Errorf("%s gave %v", platform, err)
		}
	}
}
