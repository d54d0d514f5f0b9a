package model

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/model/internal/hub"
)

// OpenGraph is [graph.Open] for a file, or for one of a Hugging Face repository, named as org/repo:file.onnx.
// Of the options it uses Logger and Progress.
func OpenGraph(ctx context.Context, name string, opts Options) (*graph.Graph, error) {
	if ctx == nil {
		return nil, errors.New("the context is nil: pass context.Background()")
	}
	id, file, chosen := strings.Cut(name, ":")
	if _, err := os.Stat(hub.ExpandHome(name)); err == nil || !chosen || !strings.Contains(id, "/") {
		return graph.Open(hub.ExpandHome(name))
	}
	repo, err := openRepo(ctx, id, opts)
	if err != nil {
		return nil, err
	}
	path, err := repo.File(ctx, file)
	if err != nil {
		return nil, err
	}
	g, err := graph.Open(path)
	// Exporters put the weights of a large network in a second file, under one of these names.
	for _, suffix := range []string{"_data", ".data"} {
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
		if _, err := repo.File(ctx, file+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		g, err = graph.Open(path)
	}
	return g, err
}
