package split

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/graphfile"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// A shard is a safetensors file with one rank's parts of some Params. docs/parallel.md has the format.
// Users keep these files, so every version stays readable.
const (
	versionKey   = "vkquant_shard"
	listingKey   = "shard"
	shardVersion = "1"
)

type listing struct {
	Rank    int              `json:"rank"`
	Ranks   int              `json:"ranks"`
	Tensors map[string]entry `json:"tensors"`
}

// entry describes a whole tensor. With Ends, rank r has of the axis from Ends[r] to Ends[r+1].
type entry struct {
	Format graphfile.Format `json:"format"`
	Shape  []int            `json:"shape"`
	Axis   int              `json:"axis,omitempty"`
	Ends   []int            `json:"ends,omitempty"`
}

func planeNames(name string) [3]string {
	return [3]string{"codes/" + name, "scales/" + name, "zeros/" + name}
}

// WriteShard writes a rank's parts of the named Params, as ByTensor cuts them, one at a time. It calls step after each.
func WriteShard(ctx context.Context, path string, g *ir.Graph, names []string, rank, ranks int, metadata map[string]string, step func()) error {
	a, list, parts := byTensor(g, ranks, savedCut), listing{rank, ranks, map[string]entry{}}, map[string]tensor.Source{}
	var tensors []safetensors.Tensor
	for _, name := range names {
		n := g.Find(name)
		c, e := a[n].out, entry{Format: graphfile.Spell(n.Type.Format), Shape: n.Type.Sizes()}
		for i := 0; c.divides() && i <= ranks; i++ {
			e.Axis, e.Ends = c.axis, append(e.Ends, c.ends[i]*e.Shape[c.axis]/c.of)
		}
		if list.Tensors[name] = e; !c.holds(rank) {
			continue
		}
		part, err := partOf(n.Op.(ir.Param).Source, c, rank)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		_, l, _ := slab.Layout(part)
		parts[name] = part
		for i, bytes := range []int{l.DataBytes, l.ScaleBytes, l.ZeroBytes} {
			if bytes > 0 {
				tensors = append(tensors, safetensors.Tensor{Name: planeNames(name)[i], DType: "U8", Shape: []int{bytes}})
			}
		}
	}
	text, err := json.Marshal(list)
	if err != nil {
		return err
	}
	metadata[versionKey], metadata[listingKey] = shardVersion, string(text)
	w, err := safetensors.Create(path, tensors, metadata)
	if err != nil {
		return err
	}
	for i := 0; i < len(names) && err == nil && w.Err() == nil; i++ {
		if part := parts[names[i]]; part != nil {
			err = appendPart(ctx, w, names[i], part)
		}
		step()
	}
	return gravest([]error{err, w.Close()})
}

func appendPart(ctx context.Context, w *safetensors.Writer, name string, part tensor.Source) error {
	t, err := slab.All(ctx, part)
	if err != nil {
		return err
	}
	for i, plane := range [][]byte{t.Data, t.Scales, t.Zeros} {
		if len(plane) > 0 {
			w.Append(planeNames(name)[i], plane)
		}
	}
	return nil
}

// Stored is a tensor of which shards hold some parts. Only a device of their ranks can read it.
type Stored struct {
	format tensor.Format
	shape  []int
	cut    cut
	parts  map[int]tensor.Source
}

// Describe implements tensor.Source.
func (s *Stored) Describe() (tensor.Format, []int) { return s.format, s.shape }

// ReadRows implements tensor.Source.
func (s *Stored) ReadRows(int, int) (*tensor.Tensor, error) {
	return nil, errors.New("it is in shards, which only a device of their ranks can read")
}

func (s *Stored) part(c cut, rank int) (tensor.Source, error) {
	if c != s.cut || s.parts[rank] == nil {
		return nil, fmt.Errorf("its shard does not hold what rank %d needs: load it with the options that it was saved with", rank)
	}
	return s.parts[rank], nil
}

// savedCut returns the cut of a Param that comes from shards.
func savedCut(n *ir.Node) (cut, bool) {
	p, _ := n.Op.(ir.Param)
	if s, ok := p.Source.(*Stored); ok {
		return s.cut, true
	}
	return cut{}, false
}

// Shards is the tensors of the shards that have been added. The zero value has none.
type Shards struct {
	Tensors map[string]*Stored
	shares  map[string]*shares
}

// Add takes in the parts of a rank's shard, which are read from the file while it stays open.
func (s *Shards) Add(f *safetensors.File, rank, ranks int) error {
	var list listing
	switch version := f.Metadata()[versionKey]; {
	case version == "":
		return errors.New("it is not a shard")
	case version != shardVersion:
		return fmt.Errorf("it is a shard of version %q, and this vkquant reads version %s: update it", version, shardVersion)
	case json.Unmarshal([]byte(f.Metadata()[listingKey]), &list) != nil:
		return errors.New("its list of tensors is damaged")
	case list.Rank != rank || list.Ranks != ranks || rank < 0 || rank >= ranks:
		return fmt.Errorf("it is the shard of rank %d of %d, not %d of %d", list.Rank, list.Ranks, rank, ranks)
	}
	if s.Tensors == nil {
		s.Tensors, s.shares = map[string]*Stored{}, map[string]*shares{}
	}
	for name, e := range list.Tensors {
		c, ok := s.cutOf(e, list.Ranks)
		if s.Tensors[name] == nil {
			s.Tensors[name] = &Stored{e.Format.Parse(), e.Shape, c, map[int]tensor.Source{}}
		}
		stored := s.Tensors[name]
		if !ok || c != stored.cut || e.Format.Parse() != stored.format || !slices.Equal(e.Shape, stored.shape) {
			return fmt.Errorf("its entry for %s is damaged, or differs from another shard's", name)
		}
		if !c.holds(list.Rank) {
			continue
		}
		t := &tensor.Tensor{Format: stored.format, Shape: c.typeOf(ir.Type{Shape: ir.Fixed(e.Shape...)}, list.Rank).Sizes()}
		for i, plane := range []*[]byte{&t.Data, &t.Scales, &t.Zeros} {
			found, _ := f.Tensor(planeNames(name)[i])
			*plane = found.Data
		}
		if _, err := t.Layout(); err != nil {
			return fmt.Errorf("its part of %s is damaged: %w", name, err)
		}
		stored.parts[list.Rank] = mapped{t, f}
	}
	return nil
}

// cutOf gives entries that are cut in the same proportions the same shares, as they had when they were saved.
func (s *Shards) cutOf(e entry, ranks int) (cut, bool) {
	if e.Ends == nil {
		return cut{}, true
	}
	if e.Axis < 0 || e.Axis >= len(e.Shape) || len(e.Ends) != ranks+1 || e.Ends[0] != 0 || e.Ends[ranks] != e.Shape[e.Axis] ||
		e.Ends[ranks] < 1 || !slices.IsSorted(e.Ends) {
		return cut{}, false
	}
	common, ends := 0, slices.Clone(e.Ends)
	for _, end := range ends {
		common = gcd(common, end)
	}
	for i := range ends {
		ends[i] /= common
	}
	key := fmt.Sprint(ends)
	if s.shares[key] == nil {
		s.shares[key] = &shares{ends, ends[ranks]}
	}
	return cut{s.shares[key], e.Axis, 1}, true
}

// mapped copies rows out of a file, so that they are aligned and its pages need not stay in memory.
type mapped struct {
	*tensor.Tensor
	file *safetensors.File
}

func (m mapped) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	t, err := m.Tensor.ReadRows(lo, hi)
	if err != nil {
		return nil, err
	}
	defer m.file.Release(t.Data)
	return &tensor.Tensor{Shape: t.Shape, Format: t.Format, Data: slices.Clone(t.Data), Scales: slices.Clone(t.Scales), Zeros: slices.Clone(t.Zeros)}, nil
}
