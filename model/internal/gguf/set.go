package gguf

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/tensor"
)

// Set is an open file, as a [weights.Set].
type Set struct {
	Config
	architecture
	file                    *gguf.File
	heads, kvHeads, headDim int
	used                    map[string]bool
}

// Open reads a file's headers, and checks its metadata.
func Open(path string) (*Set, error) {
	f, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	c, err := configure(f.Metadata, f.Tensor, false)
	if err != nil {
		_ = f.Close() // nothing was written
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	s := &Set{c.Config, c.architecture, f, int(c.heads), int(c.kvHeads), int(c.headDim), map[string]bool{}}
	for _, name := range c.consumed {
		s.used[name] = true
	}
	return s, nil
}

// Metadata returns the file's keys.
func (s *Set) Metadata() gguf.Metadata { return s.file.Metadata }

// Where implements [weights.Set].
func (s *Set) Where(name string) string {
	name = s.stored(name)
	t, _ := s.file.Tensor(name)
	return fmt.Sprintf("%s: tensor %q", cmp.Or(t.Path, s.file.Path), name)
}

// Open implements [weights.Set]. The file already has every matrix as [outputs, inputs], and every norm whole.
func (s *Set) Open(spec weights.Spec) (tensor.Source, error) {
	name, axes := s.stored(spec.Name), slices.Clone(spec.Shape)
	count := axes[0].Size
	first := spec.Part * count
	if spec.Parts > 1 {
		axes[0] = weights.Axis{Size: spec.Parts, Key: fmt.Sprint(spec.Parts)}.Times(axes[0])
	}
	role := slices.IndexFunc([]string{".attn_q.", ".attn_k.", ".attn_v."}, func(part string) bool { return strings.Contains(name, part) })
	t, ok := s.file.Tensor(name)
	if !ok && role >= 0 { // a converter may join the three
		if t, ok = s.file.Tensor(strings.Replace(name, ".attn_"+"qkv"[role:role+1], ".attn_qkv", 1)); ok {
			starts := [...]int{0, s.heads, s.heads + s.kvHeads, s.heads + 2*s.kvHeads}
			first, axes[0] = starts[role]*s.headDim, weights.Axis{Size: starts[3] * s.headDim, Key: "all the heads of q, k and v"}
		}
	}
	if !ok {
		return nil, fmt.Errorf("%s is missing, though the metadata implies it", s.Where(name))
	}
	src := &rows{stored: t, first: first, count: count}
	if s.interleaved && (role == 0 || role == 1) {
		src.head = s.headDim
	}
	result, err := s.open(src, axes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Where(t.Name), err)
	}
	s.used[t.Name] = true
	return result, nil
}

func (s *Set) open(src *rows, axes []weights.Axis) (_ tensor.Source, err error) {
	if src.format, err = src.stored.Type.Format(); err != nil {
		return nil, err
	}
	var want []int
	var keys []string
	for _, a := range axes {
		want, keys = append(want, a.Size), append(keys, a.Key)
	}
	if len(want) == 2 && want[0] == 1 && len(src.stored.Shape) == 1 { // llama.cpp drops leading axes of 1
		src.stored.Shape = []int{1, src.stored.Shape[0]}
	}
	if !slices.Equal(src.stored.Shape, want) {
		return nil, fmt.Errorf("it has shape %v, but the metadata implies %v (%s)", src.stored.Shape, want, s.Reword(strings.Join(keys, ", ")))
	}
	if len(want) == 1 {
		return src.vector()
	}
	if src.format.Code == tensor.E4M3 {
		src.format.Scale, src.format.Model = tensor.F32, tensor.F32
		src.scale, err = s.scale(strings.TrimSuffix(src.stored.Name, ".weight"))
	}
	return src, err
}

// scale returns the one that lies beside a module's F8_E4M3 weights, or 1 in a file that has none at all.
func (s *Set) scale(module string) (float32, error) {
	s.used[module+".scale"], s.used[module+".input_scale"] = true, true // llama.cpp's products do not use the second either
	t, ok := s.file.Tensor(module + ".scale")
	if !ok && slices.ContainsFunc(s.file.Names(), func(name string) bool { return strings.HasSuffix(name, ".scale") }) {
		return 0, fmt.Errorf("its scale %q is missing", module+".scale")
	} else if !ok {
		return 1, nil
	}
	if slices.ContainsFunc(t.Shape, func(side int) bool { return side != 1 }) {
		return 0, fmt.Errorf("its scale %q has shape %v, and should be one number", t.Name, t.Shape)
	}
	values, err := floats(t)
	if err != nil {
		return 0, fmt.Errorf("its scale %q: %w", t.Name, err)
	}
	if !(math.Abs(float64(values[0])) <= math.MaxFloat32) {
		return 0, fmt.Errorf("its scale %q is %v", t.Name, values[0])
	}
	return values[0], nil
}

// Tie implements [weights.Set]. The config ties a head only if the file has none, so there is nothing to check.
func (s *Set) Tie(_, _ string) error { return nil }

// Unused implements [weights.Set], with the file's own names.
func (s *Set) Unused() []string {
	return slices.DeleteFunc(s.file.Names(), func(name string) bool { return s.used[name] })
}

// Close implements [weights.Set].
func (s *Set) Close() error { return s.file.Close() }
