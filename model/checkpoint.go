package model

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/vkquant/vkquant/model/internal/hub"
	"github.com/vkquant/vkquant/model/internal/weights"
)

// checkpoint is a model's files. Opening one fetches only its config, so that a model that cannot run
// is refused before its weights are downloaded. A GGUF file is fetched whole, once its header has passed.
type checkpoint struct {
	config
	settings weights.Settings
	name     string
	repo     *hub.Repo // nil for a random model
	gguf     *ggufFile // nil for any other kind
}

func openRepo(ctx context.Context, name string, opts Options) (*hub.Repo, error) {
	return hub.Open(ctx, name, hub.Options{Logger: opts.Logger, Progress: func(p hub.Progress) {
		if opts.Progress != nil {
			opts.Progress(Progress{File: p.File, Done: p.Done, Total: p.Total})
		}
	}})
}

func openCheckpoint(ctx context.Context, name string, opts Options) (c checkpoint, err error) {
	c.name = name
	if shape, ok := strings.CutPrefix(name, randomPrefix); ok {
		c.config, err = randomConfig(shape)
		return c, err
	}
	if c.repo, err = openRepo(ctx, name, opts); err != nil {
		return c, err
	}
	if file, err := c.repo.GGUF(ctx); err != nil {
		return c, err
	} else if file != "" {
		c.gguf, c.config, err = openGGUF(ctx, c.repo, file)
		return c, err
	}
	path, err := c.repo.File(ctx, "config.json")
	if err != nil {
		return c, err
	}
	if c.config, err = readConfig(path); err != nil {
		return c, err
	}
	c.settings, err = weights.ReadSettings(path, func(name string) (string, error) {
		// Few models have such a file, and weights that need it say so, so its absence is worth no warning.
		path, err := c.repo.File(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			return "", nil
		}
		return path, err
	})
	return c, err
}

func (c checkpoint) openWeights(ctx context.Context) (weights.Set, error) {
	if c.repo == nil {
		return weights.Random(), nil
	}
	if c.gguf != nil {
		return c.gguf.openWeights()
	}
	dir, err := c.repo.Weights(ctx)
	if err != nil {
		return nil, err
	}
	return weights.OpenDir(dir, c.prefix, c.settings)
}
