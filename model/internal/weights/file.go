package weights

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/tensor"
)

// OpenDir maps a folder's safetensors files. They may leave prefix off their names, as a model saved without its
// head does.
func OpenDir(dir, prefix string, _ Settings) (Set, error) {
	f, err := safetensors.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	return &file{File: f, prefix: prefix, aliases: map[string]string{}, used: map[string]bool{}}, nil
}

type file struct {
	*safetensors.File
	prefix  string
	aliases map[string]string
	used    map[string]bool
}

func (f *file) find(name string) (t safetensors.Tensor, ok bool) {
	if t, ok = f.Tensor(name); !ok {
		t, ok = f.Tensor(strings.TrimPrefix(name, f.prefix))
	}
	if alias := f.aliases[name]; !ok && alias != "" {
		t, ok = f.Tensor(alias)
	}
	return t, ok
}

func (f *file) Where(name string) string {
	if t, ok := f.find(name); ok {
		name = t.Name
	}
	return fmt.Sprintf("%s: tensor %q", f.Path(name), name)
}

func (f *file) Open(spec Spec) (tensor.Source, error) {
	src, err := f.open(spec)
	if err != nil || !spec.LessOne {
		return src, err
	}
	return plusOne(src)
}

// plusOne reads a vector and adds 1 to it, in f32 as transformers does.
func plusOne(src tensor.Source) (tensor.Source, error) {
	t, err := src.ReadRows(0, 1)
	if err != nil {
		return nil, err
	}
	values, err := t.Float32()
	for i := range values {
		values[i]++
	}
	return tensor.FromFloat32(values), err
}

func (f *file) open(spec Spec) (tensor.Source, error) {
	t, ok := f.find(spec.Name)
	if !ok {
		return nil, fmt.Errorf("%s is missing, though config.json implies it", f.Where(spec.Name))
	}
	code := map[string]tensor.DType{"F32": tensor.F32, "F16": tensor.F16, "BF16": tensor.BF16}[t.DType]
	if code == 0 {
		return nil, fmt.Errorf("%s is %s, and only F32, F16 and BF16 can be read: use the unquantized model", f.Where(t.Name), t.DType)
	}
	if want, keys := spec.stored(); !slices.Equal(t.Shape, want) {
		return nil, fmt.Errorf("%s has shape %v, but config.json implies %v (%s)", f.Where(t.Name), t.Shape, want, keys)
	}
	f.used[t.Name] = true

	// Rows are copied, which aligns them and lets the file's pages go at once.
	shape, size := spec.sizes(), code.Bits()/8
	stride := t.Shape[len(t.Shape)-1] * size
	width := stride / max(spec.Parts, 1)
	data := t.Data[spec.Part*width:]
	if spec.Transposed {
		return &dense{code, shape, func(dst []byte, lo, hi int) {
			transpose(dst, data[lo*size:], hi-lo, shape[1], stride, size)
			f.Release(data)
		}}, nil
	}
	return &dense{code, shape, func(dst []byte, lo, hi int) {
		for row := lo; row < hi; row++ {
			copy(dst[(row-lo)*width:][:width], data[row*stride:])
		}
		f.Release(data[lo*stride : (hi-1)*stride+width])
	}}, nil
}

// transpose fills a rows × cols matrix with the leading columns of src, in bands that stay in the cache.
func transpose(dst, src []byte, rows, cols, stride, size int) {
	const band = 16
	for first := 0; first < rows; first += band {
		for col := range cols {
			for row := first; row < min(first+band, rows); row++ {
				copy(dst[(row*cols+col)*size:][:size], src[col*stride+row*size:])
			}
		}
	}
}

func (f *file) Tie(name, alias string) error {
	f.aliases[name] = alias
	a, _ := f.find(name)
	b, ok := f.Tensor(alias)
	if !ok || f.used[alias] || a.Name == alias {
		return nil
	}
	same := a.DType == b.DType && bytes.Equal(a.Data, b.Data)
	f.Release(a.Data)
	f.Release(b.Data)
	if !same {
		return fmt.Errorf("%s differs from %q, though config.json ties them: set tie_word_embeddings to false", f.Where(alias), a.Name)
	}
	f.used[alias] = true
	return nil
}

func (f *file) Unused() []string {
	return slices.DeleteFunc(f.Names(), func(name string) bool { return f.used[name] })
}
