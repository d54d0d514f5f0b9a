package safetensors

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkquant/vkquant/internal/textfile"
)

// The names under which a folder holds its tensors. The single file wins if both exist, as in transformers.
const (
	SingleName = "model.safetensors"
	IndexName  = "model.safetensors.index.json"
)

// OpenDir opens a folder's single file, or else every shard that its index names.
func OpenDir(dir string) (*File, error) {
	single := filepath.Join(dir, SingleName)
	if _, err := os.Stat(single); !errors.Is(err, fs.ErrNotExist) {
		return Open(single)
	}
	path := filepath.Join(dir, IndexName)
	index, err := ReadIndex(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has neither %s nor %s: %w", dir, SingleName, IndexName, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	f := newFile(path)
	if err := f.addShards(dir, index); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) addShards(dir string, index Index) error {
	for _, shard := range index.Shards() {
		path := filepath.Join(dir, shard)
		if err := f.add(path); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is missing, though %s names it; download it", path, IndexName)
		} else if err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(index)) {
		if _, ok := f.tensors[name]; !ok {
			return fmt.Errorf("%s lacks tensor %q, which %s puts there", filepath.Join(dir, index[name]), name, IndexName)
		}
	}
	return nil
}

// Index maps each tensor's name to its shard, a path inside the index's folder.
type Index map[string]string

// ReadIndex reads a shard index and checks that no shard lies outside its folder.
func ReadIndex(path string) (Index, error) {
	var file struct {
		WeightMap Index `json:"weight_map"`
	}
	if err := textfile.ReadJSON(path, &file); err != nil {
		return nil, err
	}
	if len(file.WeightMap) == 0 {
		return nil, fmt.Errorf("%s: key \"weight_map\" is missing or empty", path)
	}
	for _, shard := range file.WeightMap.Shards() {
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("%s: shard %q is not a file inside the model's folder", path, shard)
		}
	}
	return file.WeightMap, nil
}

// Shards returns each shard's name once, sorted.
func (x Index) Shards() []string { return slices.Compact(slices.Sorted(maps.Values(x))) }
