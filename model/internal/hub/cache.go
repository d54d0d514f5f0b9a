package hub

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Commits and ETags come from the server and become file names, so nothing else is accepted.
var (
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	etagPattern   = regexp.MustCompile(`^\w[\w.+=-]{0,199}$`)
)

// cache is one repository's part of the shared layout:
//
//	models--org--repo/blobs/ETAG               content; ETAG.incomplete while it downloads
//	models--org--repo/snapshots/COMMIT/NAME    a link to a blob
//	models--org--repo/refs/REVISION            the commit that a branch or tag last named
//	models--org--repo/.no_exist/COMMIT/NAME    empty; that commit has no such file
//	.locks/models--org--repo/ETAG.lock
type cache struct{ dir, locks string }

func newCache(root, id string) cache {
	folder := "models--" + strings.ReplaceAll(id, "/", "--")
	return cache{filepath.Join(root, folder), filepath.Join(root, ".locks", folder)}
}

func (c cache) blob(etag string) string    { return filepath.Join(c.dir, "blobs", etag) }
func (c cache) ref(revision string) string { return filepath.Join(c.dir, "refs", revision) }

func (c cache) snapshot(commit, name string) string {
	return filepath.Join(c.dir, "snapshots", commit, name)
}

func (c cache) absence(commit, name string) string {
	return filepath.Join(c.dir, ".no_exist", commit, name)
}

// commit returns the commit of a revision that has a snapshot, or "".
func (c cache) commit(revision string) string {
	commit := revision
	if data, err := os.ReadFile(c.ref(revision)); err == nil {
		commit = strings.TrimSpace(string(data))
	}
	if commitPattern.MatchString(commit) && exists(c.snapshot(commit, "")) {
		return commit
	}
	return ""
}

// lock takes a blob's lock, calling waiting first if another holds it.
func (c cache) lock(ctx context.Context, etag string, waiting func()) (*flock.Flock, error) {
	if err := os.MkdirAll(c.locks, 0o777); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(c.locks, etag+".lock"), flock.SetPermissions(0o666))
	held, err := lock.TryLock()
	if err == nil && !held {
		waiting()
		_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	return lock, err
}

// link puts a blob into a snapshot. The caller holds the blob's lock.
func (c cache) link(etag, commit, name string) error {
	blob, path := c.blob(etag), c.snapshot(commit, name)
	if exists(path) {
		return nil
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	_ = os.Remove(path) // a link whose blob was deleted
	// Windows needs a privilege for symbolic links, and some file systems have no links at all.
	if os.Symlink(target, path) == nil || os.Link(blob, path) == nil {
		return nil
	}
	return os.Rename(blob, path)
}

// writeFile replaces a small file, so that another process reads the old content or the new.
func (c cache) writeFile(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temp := filepath.Join(c.dir, "."+rand.Text())
	defer os.Remove(temp)
	if err := os.WriteFile(temp, []byte(content), 0o666); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
