// Package hub turns a model's name into local files. The name is a folder, a GGUF file, or a Hugging Face id whose
// files are downloaded into the cache that Python's huggingface_hub also reads and writes.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/format/gguf"
)

// Progress describes one file's download. Total is -1 if the server does not say.
type Progress struct {
	File        string
	Done, Total int64
}

// Options are all optional.
type Options struct {
	// Progress is called on the caller's goroutine as a download starts and as bytes arrive. Done starts above 0 when
	// a download resumes. A cached file causes no call.
	Progress func(Progress)
	// Logger hears of retries, of waiting for another process, and of falling back to the cache.
	Logger *slog.Logger
}

// Repo is a folder, or one commit of a repository. It is safe for concurrent use and holds nothing open.
type Repo struct {
	name   string
	dir    string
	choice string  // the GGUF file that the name picks, or a word of its name, if any
	remote *remote // nil for a folder
}

var idPattern = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)

// Open resolves a folder or a GGUF file, or else an id such as org/repo, org/repo@revision or org/repo:file.
// It makes at most one request if the model is cached, and uses the cache as it is if that request fails.
func Open(ctx context.Context, name string, opts Options) (*Repo, error) {
	if name == "" {
		return nil, errors.New("the model's name is empty; give a folder, a GGUF file or a Hugging Face id such as org/repo")
	}
	dir := ExpandHome(name)
	switch info, err := os.Stat(dir); {
	case err == nil && info.IsDir():
		return &Repo{name: name, dir: dir}, nil
	case err == nil && gguf.Is(dir):
		return &Repo{name: name, dir: filepath.Dir(dir), choice: filepath.Base(dir)}, nil
	case err == nil:
		return nil, fmt.Errorf("%s is a file, and not a GGUF one; give the folder that holds the model's config.json", name)
	case errors.Is(err, fs.ErrPermission) && !idPattern.MatchString(name):
		return nil, err
	}
	repo, choice, chosen := strings.Cut(name, ":")
	id, revision, pinned := strings.Cut(repo, "@")
	if chosen = chosen && strings.Contains(id, "/") && idPattern.MatchString(id); !chosen && gguf.HasExtension(name) {
		return nil, fmt.Errorf("there is no file %q; one on Hugging Face is named as org/repo:file.gguf", name)
	}
	if !chosen {
		id, revision, pinned = strings.Cut(name, "@")
	} else if !isLocal(choice) {
		return nil, fmt.Errorf("%s: %q is not a file inside the model", name, choice)
	} else if ext := strings.ToLower(filepath.Ext(choice)); slices.Contains([]string{".safetensors", ".json", ".bin", ".onnx"}, ext) {
		return nil, fmt.Errorf("%s: only a GGUF file can be named after the colon; for safetensors, give %s alone", name, repo)
	}
	if !idPattern.MatchString(id) || strings.Contains(id, "--") || strings.Contains(id, "..") {
		return nil, fmt.Errorf("there is no folder %q, and it is not a Hugging Face id such as org/repo", name)
	}
	if !pinned {
		revision = "main"
	}
	if !isLocal(revision) {
		return nil, fmt.Errorf("%s: %q is not a branch, tag or commit", name, revision)
	}
	r, err := openRemote(ctx, id, revision, choice, opts)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &Repo{name: name, dir: r.cache.snapshot(r.commit, ""), choice: choice, remote: r}, nil
}

// File returns the local path of a slash-separated name, downloading it if need be. The error matches
// fs.ErrNotExist if the model has no such file, or if it is not cached and the Hub is not being used.
func (r *Repo) File(ctx context.Context, name string) (string, error) {
	if !isLocal(name) {
		return "", fmt.Errorf("%s: %q is not a file inside the model", r.name, name)
	}
	path := filepath.Join(r.dir, filepath.FromSlash(name))
	_, err := os.Stat(path)
	switch {
	case err == nil:
		if r.remote != nil {
			r.remote.saveRef()
		}
		return path, nil
	case !errors.Is(err, fs.ErrNotExist):
		return "", err
	case r.remote == nil:
		if target, err := os.Readlink(path); err == nil {
			return "", fmt.Errorf("%s links to %s, which is missing; copy the folder with its links resolved", path, target)
		}
		return "", absentError(fmt.Sprintf("the folder %s has no %s", r.name, name))
	}
	if err := r.remote.fetch(ctx, name); err != nil {
		return "", fmt.Errorf("%s: %w", r.name, err)
	}
	return path, nil
}

// Optional is File for one that a model may lack, and then gives "". It warns if the Hub may have a file that the cache
// does not, since the model may answer differently without it.
func (r *Repo) Optional(ctx context.Context, name string) (string, error) {
	path, err := r.File(ctx, name)
	if !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	if remote := r.remote; remote != nil && remote.cutOff != "" && !exists(remote.cache.absence(remote.commit, name)) {
		remote.log.Warn("going on without a file that the model may have", "reason", err)
	}
	return "", nil
}

// absentError matches fs.ErrNotExist, without adding its words to the message.
type absentError string

func (e absentError) Error() string      { return string(e) }
func (absentError) Is(target error) bool { return target == fs.ErrNotExist }

// isLocal reports whether a slash-separated name stays below the folder, or the URL, that it is joined to.
func isLocal(name string) bool {
	return name != "." && fs.ValidPath(name) && filepath.IsLocal(name) && !strings.Contains(name, `\`)
}
