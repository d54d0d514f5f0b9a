package atomicfile

import (
	"bufio"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func text(s string, failure error) func(*bufio.Writer) error {
	return func(w *bufio.Writer) error {
		_, err := w.WriteString(s)
		return errors.Join(err, failure)
	}
}

func TestWritingThroughALinkKeepsIt(t *testing.T) {
	dir := t.TempDir()
	link, file := filepath.Join(dir, "link"), filepath.Join(dir, "file")
	if err := os.Symlink("file", link); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"created", "replaced"} {
		if err := Write(link, text(want, nil)); err != nil {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(file)
		if target, err := os.Readlink(link); string(got) != want || target != "file" {
			t.Errorf("the file holds %q, want %q; the link leads to %q (%v)", got, want, target, err)
		}
	}
}

func TestALoopOfLinksIsAnError(t *testing.T) {
	link := filepath.Join(t.TempDir(), "loop")
	if err := os.Symlink("loop", link); err != nil {
		t.Fatal(err)
	}
	if err := Write(link, text("new", nil)); err == nil || !strings.Contains(err.Error(), link) {
		t.Errorf("the error is %v, want one that names %s", err, link)
	}
}

func TestAFailedWriteLosesNothing(t *testing.T) {
	dir := t.TempDir()
	file, full := filepath.Join(dir, "file"), errors.New("full")
	if err := Write(file, text("old", nil)); err != nil {
		t.Fatal(err)
	}
	if err := Write(file, text("new", full)); !errors.Is(err, full) {
		t.Errorf("the error is %v, want %v", err, full)
	}
	got, _ := os.ReadFile(file)
	if entries, _ := os.ReadDir(dir); string(got) != "old" || len(entries) != 1 {
		t.Errorf("the file holds %q, and its folder %v", got, entries)
	}
}
