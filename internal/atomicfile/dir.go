package atomicfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
)

// partial ends the name of the hidden folder in which a Dir is built. That holds a lock, the new folder and,
// while they change places, the old one.
const partial = ".vkquant-partial"

// DirOptions says what makes a folder complete, and which folders may be replaced.
type DirOptions struct {
	// Last is the file without which readers do not take the folder for a whole one.
	Last string
	// Replaceable says why a folder that is not empty must be kept, or returns nil.
	Replaceable func(dir string) error
}

// Dir is a folder that is built out of sight, and takes its place only when it is whole.
type Dir struct {
	opts               DirOptions
	name, target, work string
	lock               *flock.Flock
}

// NewDir starts a folder that will be at path, or at what path links to. It clears away what a killed process left
// there, and fails if a live one is writing. The caller must Close it.
func NewDir(path string, opts DirOptions) (*Dir, error) {
	d := &Dir{opts: opts, name: path}
	if err := d.start(); err != nil {
		d.Close()
		return nil, d.Explain(err)
	}
	return d, nil
}

func (d *Dir) start() (err error) {
	var existing string
	if d.target, existing, err = resolve(d.name); err != nil {
		return err
	}
	full, err := d.check()
	if err != nil {
		return err
	}
	if existing == d.target {
		existing = filepath.Dir(existing)
	}
	const longest = 200 // of a file name's 255 bytes
	base := filepath.Base(d.target)
	err = d.claim(filepath.Join(existing, "."+strings.ToValidUTF8(base[:min(len(base), longest)], "")+partial))
	if _, absent := os.Stat(d.target); absent != nil || errors.Is(err, errBusy) {
		return err
	}
	if err == nil {
		err = d.movable()
	}
	if err == nil || full {
		return err
	}
	// An empty folder that cannot be swapped is filled from inside.
	d.Close()
	return d.claim(filepath.Join(d.target, partial))
}

// resolve returns path with no links in it, and the longest part of that which exists.
func resolve(path string) (full, existing string, err error) {
	if path == "" {
		return "", "", errors.New("the folder's name is empty")
	}
	// Cleaning must wait, since link/.. is not the folder that holds the link.
	if !filepath.IsAbs(path) && filepath.Separator == '/' {
		dir, err := os.Getwd()
		if err != nil {
			return "", "", err
		}
		path = dir + "/" + path
	}
	for rest := ""; ; {
		if existing, err = filepath.EvalSymlinks(path); err == nil {
			existing, err = filepath.Abs(existing)
			return filepath.Join(existing, rest), existing, err
		}
		path = strings.TrimRight(filepath.FromSlash(path), string(filepath.Separator))
		if to, notLink := os.Readlink(path); notLink == nil {
			return "", "", fmt.Errorf("it goes through a link to %s, which is missing", to)
		}
		dir, base := filepath.Split(path)
		if errors.Is(err, syscall.ENOTDIR) {
			return "", "", errors.New("it goes through a file, where a folder is needed")
		}
		if !errors.Is(err, fs.ErrNotExist) || base == "" || base == ".." {
			return "", "", err
		}
		path, rest = cmp.Or(dir, "."), filepath.Join(base, rest)
	}
}

// check reports whether the target holds anything, and an error if that must be kept.
func (d *Dir) check() (full bool, err error) {
	if info, err := os.Stat(d.target); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err == nil && !info.IsDir() {
		return false, errors.New("it is a file, where a folder is needed")
	}
	entries, err := os.ReadDir(d.target)
	if err != nil || !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != partial }) {
		return false, err
	}
	return true, d.opts.Replaceable(d.target)
}

// movable says why the existing target cannot be renamed.
func (d *Dir) movable() error {
	here, _ := os.Stat(".")
	if target, _ := os.Stat(d.target); os.SameFile(here, target) {
		return errors.New("it is the current folder, which cannot be replaced: go to another, or empty it")
	}
	// Linux compares the mounts before it looks for the file, so this moves nothing.
	if err := os.Rename(filepath.Join(d.work, "absent"), filepath.Join(d.target, partial)); errors.Is(err, syscall.EXDEV) {
		return errors.New("it is a mount point, which cannot be replaced: name a folder inside it, or empty it")
	}
	return nil
}

var errBusy = errors.New("another process is writing it")

func (d *Dir) claim(work string) error {
	if err := os.Mkdir(work, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	lock := flock.New(filepath.Join(work, "lock"), flock.SetPermissions(0o666))
	// An error is a file system without locks, on which the work goes on.
	if locked, err := lock.TryLock(); !locked && err == nil {
		return errBusy
	}
	d.work, d.lock = work, lock
	if _, err := os.Stat(d.target); errors.Is(err, fs.ErrNotExist) {
		_ = os.Rename(d.old(), d.target) // if a process died halfway through a swap
	}
	return cmp.Or(os.RemoveAll(d.old()), os.RemoveAll(d.Path()), os.Mkdir(d.Path(), 0o777))
}

// Path returns where to write until Commit.
func (d *Dir) Path() string { return filepath.Join(d.work, "new") }

func (d *Dir) old() string { return filepath.Join(d.work, "old") }

// Commit puts the folder in its place, and reports whether it replaced one that was not empty.
func (d *Dir) Commit() (replaced bool, err error) {
	syncDir(d.Path())
	// Hours may have passed since the first check.
	if replaced, err = d.check(); err != nil {
		return false, d.Explain(err)
	}
	old, absent := os.Stat(d.target)
	switch {
	case filepath.Dir(d.work) == d.target && replaced:
		err = errors.New("it was filled by another process")
	case filepath.Dir(d.work) == d.target:
		err = d.fill()
	case absent != nil:
		err = cmp.Or(os.MkdirAll(filepath.Dir(d.target), 0o777), os.Rename(d.Path(), d.target))
	default:
		_ = os.Chmod(d.Path(), old.Mode()) // some file systems have no modes
		if err = exchange(d.Path(), d.target); err != nil {
			err = d.swap()
		}
	}
	syncDir(filepath.Dir(d.target))
	return replaced, d.Explain(err)
}

// swap is for systems that cannot exchange two folders in one step.
func (d *Dir) swap() error {
	if err := os.Rename(d.target, d.old()); err != nil {
		return err
	}
	err := os.Rename(d.Path(), d.target)
	if err != nil {
		_ = os.Rename(d.old(), d.target) // or else Close keeps it for the next run
	}
	return err
}

// fill moves the files up into the target.
func (d *Dir) fill() error {
	entries, err := os.ReadDir(d.Path())
	for _, last := range []bool{false, true} {
		for _, e := range entries {
			if err == nil && (e.Name() == d.opts.Last) == last {
				err = os.Rename(filepath.Join(d.Path(), e.Name()), filepath.Join(d.target, e.Name()))
			}
		}
	}
	return err
}

func syncDir(path string) {
	if f, err := os.Open(path); err == nil {
		_ = f.Sync() // not every system can
		_ = f.Close()
	}
}

// Explain gives an error that came of writing under Path the name of the folder that the user asked for.
func (d *Dir) Explain(err error) error { return explain(d.name, err) }

// Close removes whatever was not committed, and whatever was replaced.
func (d *Dir) Close() {
	if d.lock == nil {
		return
	}
	_ = os.RemoveAll(d.Path())
	if _, err := os.Stat(d.target); err == nil {
		_ = os.RemoveAll(d.old())
	}
	// The lock's file goes while it is held, so that nobody locks a file with no name. Windows allows it only after.
	path := d.lock.Path()
	held := os.Remove(path)
	if _ = d.lock.Close(); held != nil {
		_ = os.Remove(path)
	}
	_ = os.Remove(d.work)
	d.lock = nil
}
