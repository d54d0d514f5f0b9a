package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"

	"github.com/vkquant/vkquant/internal/format/gguf"
)

// remote is one commit of a repository, with the cache that holds its files.
type remote struct {
	client
	cache    cache
	revision string
	commit   string
	probe    string // the file whose HEAD request turns a revision into a commit
	cutOff   string // why the server is not being asked, if it is not
	progress func(Progress)
	refOnce  sync.Once
}

func openRemote(ctx context.Context, id, revision, choice string, opts Options) (*remote, error) {
	s, err := readSettings()
	if err != nil {
		return nil, err
	}
	r := &remote{
		client:   newClient(s, id, cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))),
		cache:    newCache(s.cacheDir, id),
		revision: revision,
		probe:    "config.json",
		progress: opts.Progress,
	}
	if gguf.HasExtension(choice) {
		r.probe = choice
	}
	if r.progress == nil {
		r.progress = func(Progress) {}
	}
	r.commit = r.cache.commit(revision)
	switch {
	case s.offline && r.commit == "":
		return nil, fmt.Errorf("not a folder, not in the cache %s, and HF_HUB_OFFLINE forbids a download", s.cacheDir)
	case s.offline:
		r.cutOff = "HF_HUB_OFFLINE forbids a download"
	case r.commit == "":
		err = r.retry(ctx, func() (err error) {
			r.commit, err = r.resolve(ctx)
			return err
		})
	case r.commit != revision:
		err = r.refresh(ctx)
	}
	return r, err
}

// refresh follows a cached revision that has moved. It tries once and briefly, since the cache will do.
func (r *remote) refresh(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	commit, err := r.resolve(brief)
	switch {
	case err == nil:
		r.commit = commit
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		r.cutOff = fmt.Sprintf("it cannot be downloaded: %v", err)
		r.log.Warn("using the cached model without checking for a newer one", "model", r.id, "reason", err)
	}
	return nil
}

func (r *remote) resolve(ctx context.Context) (string, error) {
	info, err := r.head(ctx, r.revision, r.probe)
	if isAbsent(err) {
		if info.commit == "" {
			// A mirror's bare 404 may mean no such model, or only no such file.
			list, listErr := r.list(ctx, r.revision)
			if listErr != nil {
				return "", err
			}
			info.commit = list.Commit
		}
	} else if err != nil {
		return "", err
	}
	if !commitPattern.MatchString(info.commit) {
		return "", fmt.Errorf("%s gave the commit %q, which is not 40 hex digits; check HF_ENDPOINT and any proxy",
			r.endpoint.Host, info.commit)
	}
	return info.commit, nil
}

// saveRef moves the revision to our commit, once that commit has a file. A read-only cache is no reason to fail.
func (r *remote) saveRef() {
	r.refOnce.Do(func() {
		if r.cache.commit(r.revision) == r.commit {
			return
		}
		if err := r.cache.writeFile(r.cache.ref(r.revision), r.commit); err != nil {
			r.log.Warn("cannot record the model's revision in the cache", "model", r.id, "reason", err)
		}
	})
}

// fetch puts a file into the snapshot. It asks by commit, so that a push in the meantime cannot mix versions.
func (r *remote) fetch(ctx context.Context, name string) error {
	absent := absentError("the repository has no " + name)
	if exists(r.cache.absence(r.commit, name)) {
		return absent
	}
	if r.cutOff != "" {
		return absentError(fmt.Sprintf("%s is not in the cache %s, and %s", name, r.cacheDir, r.cutOff))
	}
	var info fileInfo
	err := r.retry(ctx, func() (err error) {
		info, err = r.head(ctx, r.commit, name)
		return err
	})
	if isAbsent(err) {
		_ = r.cache.writeFile(r.cache.absence(r.commit, name), "") // it only saves a request next time
		return absent
	}
	if err == nil {
		err = r.store(ctx, name, info)
	}
	if errors.Is(err, os.ErrNotExist) {
		// A fault in the cache must not read as "the model has no such file".
		err = errors.New(err.Error())
	}
	if err != nil {
		return fmt.Errorf("cannot download %s: %w", name, err)
	}
	r.saveRef()
	return nil
}

func (r *remote) store(ctx context.Context, name string, info fileInfo) error {
	if !etagPattern.MatchString(info.etag) {
		return fmt.Errorf("%s gave the unusable ETag %q; check HF_ENDPOINT and any proxy", r.endpoint.Host, info.etag)
	}
	lock, err := r.cache.lock(ctx, info.etag, func() {
		r.log.Info("waiting for another process that is downloading the file", "model", r.id, "file", name)
	})
	if err != nil {
		return fmt.Errorf("locking the cache (HF_HUB_CACHE moves it): %w", err)
	}
	defer lock.Close()
	if exists(r.cache.snapshot(r.commit, name)) {
		return nil
	}
	if blob, err := os.Stat(r.cache.blob(info.etag)); err != nil || (info.size >= 0 && blob.Size() != info.size) {
		if err := r.download(ctx, name, info); err != nil {
			return err
		}
	}
	return r.cache.link(info.etag, r.commit, name)
}

// isAbsent reports whether the server denied a file, as opposed to the repository or revision.
func isAbsent(err error) bool {
	status, ok := errors.AsType[*statusError](err)
	return ok && status.status == http.StatusNotFound && (status.code == "" || status.code == "EntryNotFound")
}
