package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/vkquant/vkquant/internal/format/safetensors"
)

// Weights fetches model.safetensors, or else the shard index and every shard, and returns the folder that holds them.
func (r *Repo) Weights(ctx context.Context) (string, error) {
	_, singleErr := r.File(ctx, safetensors.SingleName)
	if singleErr == nil {
		return r.dir, nil
	}
	if !errors.Is(singleErr, fs.ErrNotExist) {
		return "", singleErr
	}
	indexPath, err := r.File(ctx, safetensors.IndexName)
	if errors.Is(err, fs.ErrNotExist) {
		if r.remote != nil && r.remote.cutOff != "" {
			return "", singleErr
		}
		return "", r.noWeights(ctx)
	}
	if err != nil {
		return "", err
	}
	index, err := safetensors.ReadIndex(indexPath)
	if err != nil {
		return "", err
	}
	for _, shard := range index.Shards() {
		if _, err := r.File(ctx, path.Clean(shard)); err != nil {
			r.forget(path.Clean(shard))
			return "", fmt.Errorf("%w (a shard that %s names)", err, safetensors.IndexName)
		}
	}
	return r.dir, nil
}

// forget drops the record that a needed file is absent, so that a mirror's passing 404 does not last for good.
func (r *Repo) forget(name string) {
	if r.remote != nil && isLocal(name) {
		_ = os.Remove(r.remote.cache.absence(r.remote.commit, name))
	}
}

// noWeights says what the model holds in place of safetensors weights.
func (r *Repo) noWeights(ctx context.Context) error {
	r.forget(safetensors.SingleName)
	r.forget(safetensors.IndexName)
	text := fmt.Sprintf("%s has neither %s nor %s", r.name, safetensors.SingleName, safetensors.IndexName)
	names := r.names(ctx)
	for _, kind := range []struct{ ext, advice string }{
		{".safetensors", "the weights must have one of those names, and shards need their index"},
		{".bin", "PyTorch pickles cannot be read, so save the model again with transformers' save_pretrained"},
	} {
		if i := slices.IndexFunc(names, func(name string) bool { return filepath.Ext(name) == kind.ext }); i >= 0 {
			return absentError(fmt.Sprintf("%s, only %q; %s", text, names[i], kind.advice))
		}
	}
	return absentError(text + "; only safetensors and GGUF weights can be read")
}

// names lists the model's files: those in the cache, if the Hub does not say.
func (r *Repo) names(ctx context.Context) (names []string) {
	if r.remote != nil && r.remote.cutOff == "" {
		if list, err := r.remote.list(ctx, r.remote.commit); err == nil {
			for _, file := range list.Files {
				names = append(names, file.Name)
			}
			return names
		}
	}
	_ = fs.WalkDir(os.DirFS(r.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		} else if r.remote == nil && name != "." {
			return fs.SkipDir // a user's folder may be anything, their home too
		}
		return nil
	})
	return names
}
