package export

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
)

// unit is tensors that are written together, into one file.
type unit struct {
	tensors []safetensors.Tensor
	write   func(context.Context, *safetensors.Writer) error
	// converts marks those that count as a step of progress.
	converts bool
}

// Shard is one safetensors file.
type Shard struct {
	Name string
	// Bytes leaves out the header, and Layers counts the modules that are converted.
	Bytes  int64
	Layers int
	units  []unit
}

func (m *Model) units() (units []unit) {
	for _, x := range m.lay() {
		if !x.Tied && !x.Copied {
			units = append(units, unit{x.tensors(), x.write, true})
		}
	}
	copies := slices.Clone(m.Copies)
	if m.Method() == Compressed {
		for _, name := range m.Float8Caches {
			for _, scale := range []string{".k_scale", ".v_scale"} {
				copies = append(copies, safetensors.Tensor{Name: name + scale, DType: "F32", Shape: []int{1}, Data: codec.Bytes([]float32{1})})
			}
		}
	}
	for _, t := range copies {
		units = append(units, unit{tensors: []safetensors.Tensor{t}, write: func(ctx context.Context, w *safetensors.Writer) error {
			for piece := range slices.Chunk(t.Data, 4<<20) {
				w.Append(t.Name, piece)
				m.Release(piece)
				if err := cmp.Or(w.Err(), ctx.Err()); err != nil {
					return err
				}
			}
			return nil
		}})
	}
	return units
}

// Shards divides the model into files of at most limit bytes, or of one module.
func (m *Model) Shards(limit int64) []Shard {
	var shards []Shard
	for _, u := range m.units() {
		var size int64
		for _, t := range u.tensors {
			size += int64(t.Size())
		}
		if len(shards) == 0 || shards[len(shards)-1].Bytes+size > limit {
			shards = append(shards, Shard{Name: safetensors.SingleName})
		}
		s := &shards[len(shards)-1]
		if s.units, s.Bytes = append(s.units, u), s.Bytes+size; u.converts {
			s.Layers++
		}
	}
	for i := 0; i < len(shards) && len(shards) > 1; i++ {
		shards[i].Name = fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(shards))
	}
	return shards
}

func (s Shard) tensors() (all []safetensors.Tensor) {
	for _, u := range s.units {
		all = append(all, u.tensors...)
	}
	return all
}

// Index returns the content of model.safetensors.index.json.
func Index(shards []Shard) any {
	files, total := safetensors.Index{}, int64(0)
	for _, s := range shards {
		for _, t := range s.tensors() {
			files[t.Name] = s.Name
		}
		total += s.Bytes
	}
	return map[string]any{"metadata": map[string]int64{"total_size": total}, "weight_map": files}
}

// Write creates the shard in dir, and calls step after each of its Layers. It tells a fault of the disk from one of
// the weights or of the context.
func (s Shard) Write(ctx context.Context, dir string, metadata map[string]string, step func()) (disk, err error) {
	w, disk := safetensors.Create(filepath.Join(dir, s.Name), s.tensors(), metadata)
	if disk != nil {
		return disk, nil
	}
	if err := s.fill(ctx, w, step); err != nil && w.Err() == nil {
		_ = w.Close() // which could only say that it is not whole
		return nil, err
	}
	return w.Close(), nil
}

// fill keeps two units going, so that the processors convert one while the other waits for the disk.
// Steps and errors still come in order.
func (s Shard) fill(ctx context.Context, w *safetensors.Writer, step func()) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var results []chan error
	for i, u := range s.units {
		for _, next := range s.units[len(results):min(i+2, len(s.units))] {
			result := make(chan error, 1)
			results = append(results, result)
			running.Go(func() { result <- next.write(ctx, w) })
		}
		if err := <-results[i]; err != nil {
			return err
		}
		if u.converts {
			step()
		}
	}
	return nil
}
