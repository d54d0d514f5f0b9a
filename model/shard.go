package model

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/split"
	"github.com/vkquant/vkquant/model/internal/hub"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

const shardPattern = "rank-%d-of-%d"

func shardFolder(rank, ranks int) string { return fmt.Sprintf(shardPattern, rank, ranks) }

// shardNoteKey is where a shard's metadata has its shardNote.
const shardNoteKey = "model"

// shardNote is what it takes, beside the config, to build the graph whose weights a shard holds.
type shardNote struct {
	// Set is the same in the shards that were written together.
	Set    string          `json:"set"`
	Scheme string          `json:"scheme"`
	Method quant.Method    `json:"method,omitempty"`
	Bits   float64         `json:"bits,omitempty"`
	Skip   []string        `json:"skip,omitempty"`
	Source weights.Outline `json:"source"`
}

// shardSet is a folder that ranks wrote their shards to. It is the weights of a model once some are open.
type shardSet struct {
	weights.Outline
	split.Shards
	dir string
	// first is one of the ranks whose folders are here, and ranks is how many it is one of.
	first, ranks int
	note         shardNote
	files        []*safetensors.File
}

// parseShardFolder gives no ranks for any other name.
func parseShardFolder(folder string) (rank, ranks int) {
	if _, err := fmt.Sscanf(folder, shardPattern, &rank, &ranks); err != nil || folder != shardFolder(rank, ranks) || rank < 0 || rank >= ranks {
		return 0, 0
	}
	return rank, ranks
}

// findShards returns nil if a model's name is not such a folder.
func findShards(name string, opts Options) (*shardSet, error) {
	s := &shardSet{dir: filepath.Clean(hub.ExpandHome(name))}
	if _, err := os.Stat(filepath.Join(s.dir, configName)); err == nil {
		if _, ranks := parseShardFolder(filepath.Base(s.dir)); ranks > 0 {
			return nil, fmt.Errorf("%s is one rank's shard: name the folder that holds it", name)
		}
		return nil, nil
	}
	entries, _ := os.ReadDir(s.dir) // it may be a file or an id
	for _, e := range entries {
		switch rank, ranks := parseShardFolder(e.Name()); {
		case s.ranks == 0:
			s.first, s.ranks = rank, ranks
		case ranks > 0 && ranks != s.ranks:
			return nil, fmt.Errorf("%s holds shards for both %d and %d ranks: move one set to a folder of its own", name, s.ranks, ranks)
		}
	}
	if s.ranks == 0 {
		return nil, nil
	}
	if opts.TensorParallel {
		world, err := collective.World()
		if err != nil {
			return nil, err
		}
		if world.Size() == s.ranks {
			s.first = world.Rank() // another rank's folder here may be left from an earlier set
		}
	}
	return s, nil
}

// folder returns the one whose config and tokenizer are read.
func (s *shardSet) folder() string { return filepath.Join(s.dir, shardFolder(s.first, s.ranks)) }

// choose picks the shards that a device needs, and returns their ranks.
func (s *shardSet) choose(device runtime.Info, opts Options) ([]int, error) {
	var ranks []int
	for rank := range device.Parts {
		if !opts.TensorParallel || rank == device.Rank {
			ranks = append(ranks, rank)
		}
	}
	if opts.GPULayers > 0 || len(device.Parts) != s.ranks {
		return nil, fmt.Errorf("%s holds shards for %d ranks: run it with mpirun -n %[2]d and --tensor-parallel, or on a list of %[2]d devices", s.dir, s.ranks)
	}
	return ranks, nil
}

// open maps the shards of some ranks, and checks that they belong with each other and with those of any other processes.
func (s *shardSet) open(ctx context.Context, ranks []int, shared bool) error {
	var sets []string
	for _, rank := range ranks {
		path := filepath.Join(s.dir, shardFolder(rank, s.ranks), safetensors.SingleName)
		f, err := safetensors.Open(path)
		if err != nil {
			return err
		}
		s.files, s.note = append(s.files, f), shardNote{}
		if err = s.Add(f, rank, s.ranks); err == nil && json.Unmarshal([]byte(f.Metadata()[shardNoteKey]), &s.note) != nil {
			err = errors.New("its description of the model is damaged")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		sets, s.Outline = append(sets, s.note.Set), s.note.Source
	}
	if shared {
		world, err := joinWorld(ctx)
		if err == nil {
			sets, err = split.Share(ctx, world, s.note.Set)
		}
		if err != nil {
			return err
		}
	}
	if len(slices.Compact(sets)) > 1 {
		return fmt.Errorf("the shards in %s were not written together: write them again", s.dir)
	}
	return nil
}

func (s *shardSet) Close() error {
	var errs []error
	for _, f := range s.files {
		errs = append(errs, f.Close())
	}
	return errors.Join(errs...)
}

// net builds the graph as it was when the shards were written, and gives it their weights.
func (s *shardSet) net(c config, r recipe) (n *net, err error) {
	if r.scheme, err = quant.ParseScheme(s.note.Scheme); err != nil {
		return nil, fmt.Errorf("%s: %w", s.dir, err)
	}
	r.skip, r.plan.formats = s.note.Skip, map[string]tensor.Format{}
	for name, stored := range s.Tensors {
		r.plan.formats[name], _ = stored.Describe()
	}
	if n, err = newNet(c, s, r); err != nil {
		return nil, fmt.Errorf("%s: %w", s.dir, err)
	}
	n.method, n.bits = s.note.Method, s.note.Bits
	for _, w := range n.weights {
		stored := s.Tensors[w.Name]
		if stored == nil || len(s.Tensors) != len(n.weights) {
			return nil, fmt.Errorf("%s: the config and the shards do not have the same tensors", s.dir)
		}
		if _, shape := stored.Describe(); !slices.Equal(shape, w.Shape) {
			return nil, fmt.Errorf("%s: %s has the shape %v, where the config implies %v", s.dir, w.Name, shape, w.Shape)
		}
		n.graph.Find(w.Name).Op = ir.Param{Source: stored}
	}
	return n, nil
}
