package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lay makes folders ("a/"), links ("a>b") and files ("a=text") in the current folder.
func lay(t *testing.T, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		if name, to, ok := strings.Cut(entry, ">"); ok {
			must(t, os.Symlink(to, name))
		} else if name, text, ok := strings.Cut(entry, "="); ok {
			must(t, os.MkdirAll(filepath.Dir(name), 0o777))
			must(t, os.WriteFile(name, []byte(text), 0o666))
		} else {
			must(t, os.MkdirAll(entry, 0o777))
		}
	}
}

// holds checks the current folder against entries in lay's notation.
func holds(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	must(t, filepath.WalkDir(".", func(path string, e fs.DirEntry, err error) error {
		name := filepath.ToSlash(path)
		if to, notLink := os.Readlink(path); notLink == nil {
			got = append(got, name+">"+to)
		} else if text, _ := os.ReadFile(path); !e.IsDir() {
			got = append(got, name+"="+string(text))
		} else if inside, _ := os.ReadDir(path); len(inside) == 0 && path != "." {
			got = append(got, name+"/")
		}
		return err
	}))
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

var options = DirOptions{Last: "done", Replaceable: func(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, "mine")); err == nil {
		return errors.New("it is someone's")
	}
	return nil
}}

func started(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := NewDir(path, options)
	must(t, err)
	t.Cleanup(d.Close)
	must(t, os.WriteFile(filepath.Join(d.Path(), "done"), []byte("new"), 0o666))
	return d
}

func TestAFolderAppearsWholeOrNotAtAll(t *testing.T) {
	long := strings.Repeat("ö", 125)
	for name, c := range map[string]struct {
		path          string
		before, after []string
		replaces      bool
	}{
		"new":             {"out", nil, []string{"out/done=new"}, false},
		"trailing slash":  {"out//", nil, []string{"out/done=new"}, false},
		"missing parents": {"a/b/./out", nil, []string{"a/b/out/done=new"}, false},
		"long name":       {long, nil, []string{long + "/done=new"}, false},
		"empty":           {"out/.", []string{"out/"}, []string{"out/done=new"}, false},
		"current":         {".", nil, []string{"done=new"}, false},
		"earlier":         {"out", []string{"out/done=old", "out/shard=old"}, []string{"out/done=new"}, true},
		"link":            {"out/", []string{"real/done=old", "out>real"}, []string{"real/done=new", "out>real"}, true},
		"up from a link":  {"link/../out", []string{"a/b/", "link>a/b"}, []string{"a/b/", "link>a/b", "a/out/done=new"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			lay(t, c.before...)
			started(t, c.path).Close()
			holds(t, c.before...)

			d := started(t, c.path)
			replaced, err := d.Commit()
			if d.Close(); err != nil || replaced != c.replaces {
				t.Errorf("replaced is %v, with error %v", replaced, err)
			}
			holds(t, c.after...)
		})
	}
}

func TestWhatMustBeKeptIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	entries := []string{"done=old", "file=x", "other/mine=x", "dangling>nowhere", "link>other"}
	lay(t, entries...)
	for path, want := range map[string]string{
		"": "name is empty", "file": "is a file", "file/": "a file", "file/out": "through a file", "other": "someone's", "link": "someone's",
		"dangling": "link to nowhere", "dangling/out": "link to nowhere", ".": "current folder", "absent/../other": "absent",
	} {
		if _, err := NewDir(path, options); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "cannot write "+path) {
			t.Errorf("%q gave %v, want %q", path, err, want)
		}
	}
	holds(t, entries...)
}

func TestAFolderThatArrivesMeanwhileIsKept(t *testing.T) {
	t.Chdir(t.TempDir())
	d := started(t, "out")
	lay(t, "out/mine=x")
	if _, err := d.Commit(); err == nil {
		t.Error("it was replaced")
	}
	d.Close()
	holds(t, "out/mine=x")
}

func TestASecondWriterIsRefused(t *testing.T) {
	for path, want := range map[string]string{"out": "out/done=new", ".": "done=new"} {
		t.Chdir(t.TempDir())
		d := started(t, path)
		if _, err := NewDir(path, options); !errors.Is(err, errBusy) {
			t.Errorf("got %v", err)
		}
		_, err := d.Commit()
		must(t, err)
		d.Close()
		holds(t, want)
	}
}

func TestWhatAKilledProcessLeftIsClearedOrPutBack(t *testing.T) {
	t.Chdir(t.TempDir())
	lay(t, ".out"+partial+"/lock=", ".out"+partial+"/new/shard=half", ".out"+partial+"/old/done=old")
	started(t, "out").Close()
	holds(t, "out/done=old")
}

func TestSwappingInTwoSteps(t *testing.T) {
	t.Chdir(t.TempDir())
	lay(t, "out/done=old")
	d := started(t, "out")
	must(t, os.RemoveAll(d.Path()))
	if d.swap() == nil {
		t.Error("nothing took the folder's place, with no error")
	}
	d.Close()
	holds(t, "out/done=old")

	d = started(t, "out")
	must(t, d.swap())
	d.Close()
	holds(t, "out/done=new")
}
