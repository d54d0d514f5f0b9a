package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestArchivesKeepNamesModesAndBytes(t *testing.T) {
	files := []file{{"vkquant", 0o755, []byte("program")}, {"docs/a.md", 0o644, []byte("page")}}
	want := []file{{"top/vkquant", 0o755, []byte("program")}, {"top/docs/a.md", 0o644, []byte("page")}}
	var tarred, zipped bytes.Buffer
	must(0, packTar(&tarred, "top", files))
	must(0, packZip(&zipped, "top", files))

	var fromTar, fromZip []file
	archive := tar.NewReader(must(gzip.NewReader(&tarred)))
	for h, err := archive.Next(); err == nil; h, err = archive.Next() {
		fromTar = append(fromTar, file{h.Name, h.FileInfo().Mode(), must(io.ReadAll(archive))})
	}
	for _, f := range must(zip.NewReader(bytes.NewReader(zipped.Bytes()), int64(zipped.Len()))).File {
		fromZip = append(fromZip, file{f.Name, f.Mode(), must(io.ReadAll(must(f.Open())))})
	}
	if !reflect.DeepEqual(fromTar, want) || !reflect.DeepEqual(fromZip, want) {
		t.Errorf("tar has %v, and zip %v", fromTar, fromZip)
	}
}

func TestLicencesOfLinkedPackagesAlone(t *testing.T) {
	want := []string{"LICENSE.md", "PATENTS", "THIRD_PARTY_LICENSES/Cephes", "a/NOTICE", "a/b/LICENSE-MIT"}
	module := fstest.MapFS{}
	for _, name := range append([]string{"README.md", "a/license.go", "a/b/b.go", "unused/LICENSE"}, want...) {
		module[name] = &fstest.MapFile{}
	}
	if got := slices.Sorted(maps.Keys(must(licences(module, []string{"a/b"})))); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if _, err := licences(fstest.MapFS{"a.go": {}}, []string{"."}); err == nil {
		t.Error("a module with no licence passed")
	}
}

func TestBadRequestsLeaveNothing(t *testing.T) {
	for _, c := range []struct{ version, platforms, want string }{
		{"v1 -X a=b", "linux/amd64", "the version"},
		{"v1", "", "no platforms"},
		{"v1", "linux/amd64", "go build"},
	} {
		out := t.TempDir()
		err := release{root: t.TempDir(), version: c.version}.write(out, strings.Fields(c.platforms))
		if left := must(os.ReadDir(out)); err == nil || !strings.Contains(err.Error(), c.want) || len(left) > 0 {
			t.Errorf("%v: got %v, and left %v", c, err, left)
		}
	}
}
