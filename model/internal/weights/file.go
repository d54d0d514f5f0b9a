package weights

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/tensor"
)

// OpenDir maps a folder's safetensors files. They may leave prefix off their names, as a model saved without its
// head does.
func OpenDir(dir, prefix string, settings Settings) (Set, error) {
	tensors, err := safetensors.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	f := &file{File: tensors, Settings: settings, prefix: prefix, modules: map[string][]string{}, aliases: map[string]string{}}
	f.metadata = f.Metadata()
	for _, name := range f.Names() {
		if module := moduleOf(name); module != name {
			f.modules[module] = append(f.modules[module], name[len(module)+1:])
		}
	}
	return f, nil
}

type file struct {
	*safetensors.File
	Settings
	prefix   string
	metadata map[string]string
	modules  map[string][]string // the last parts of their tensors' names
	aliases  map[string]string   // of modules
	used     sync.Map
}

// moduleOf returns a tensor's name without its last part.
func moduleOf(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }

// find returns the checkpoint's name for a module.
func (f *file) find(module string) string {
	for _, name := range []string{module, strings.TrimPrefix(module, f.prefix), f.aliases[module]} {
		if name != "" && f.modules[name] != nil {
			return name
		}
	}
	return module
}

// stored returns the checkpoint's name for a tensor.
func (f *file) stored(name string) string { return f.find(moduleOf(name)) + path.Ext(name) }

func (f *file) Where(name string) string {
	if _, ok := f.Tensor(name); !ok {
		name = f.stored(name)
	}
	return f.where(name)
}

func (f *file) where(stored string) string {
	return fmt.Sprintf("%s: tensor %q", f.Path(stored), stored)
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
	switch packed, order, err := f.quantized(spec); {
	case err != nil:
		return nil, err
	case order != nil && !spec.Sorted:
		return unsorted{packed, order}, nil
	case packed != nil:
		return packed, nil
	}
	t, ok := f.Tensor(f.stored(spec.Name))
	if module := f.find(moduleOf(spec.Name)); !ok && f.importer == nil {
		if i := slices.IndexFunc(f.modules[module], holdsCodes); i >= 0 {
			return nil, fmt.Errorf("%s is quantized, but there is no quantization_config in config.json, nor a quantize_config.json, to say how",
				f.where(module+"."+f.modules[module][i]))
		}
	}
	if !ok {
		return nil, fmt.Errorf("%s is missing, though config.json implies it", f.Where(spec.Name))
	}
	code := codeOf(t.DType)
	if !code.IsFloat() {
		return nil, fmt.Errorf("%s is %s, but config.json does not quantize it, which implies F32, F16 or BF16", f.Where(t.Name), t.DType)
	}
	if want, keys := spec.stored(); !slices.Equal(t.Shape, want) {
		return nil, fmt.Errorf("%s has shape %v, but config.json implies %v (%s)", f.Where(t.Name), t.Shape, want, keys)
	}
	f.use(t.Name)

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
	return filler{&dense{code, shape, func(dst []byte, lo, hi int) {
		for row := lo; row < hi; row++ {
			copy(dst[(row-lo)*width:][:width], data[row*stride:])
		}
		f.Release(data[lo*stride : (hi-1)*stride+width])
	}}}, nil
}

// holdsCodes knows the last parts of the names that quantized formats use in place of "weight".
func holdsCodes(suffix string) bool {
	return suffix == "weight_packed" || suffix == "qweight" || suffix == "_weight_qdata"
}

func (f *file) Tie(name, alias string) error {
	name, alias = moduleOf(name), moduleOf(alias)
	f.aliases[name] = alias
	if name = f.find(name); name == alias {
		return nil
	}
	for _, suffix := range f.modules[alias] {
		a, _ := f.Tensor(name + "." + suffix)
		b, _ := f.Tensor(alias + "." + suffix)
		// What is left describes the head's input, or has no place.
		if f.isUsed(b.Name) || a.Name == "" && suffix != "weight" && !holdsCodes(suffix) {
			continue
		}
		same := a.DType == b.DType && bytes.Equal(a.Data, b.Data)
		f.Release(a.Data)
		f.Release(b.Data)
		if !same {
			return fmt.Errorf("%s differs from %q, though config.json ties them: set tie_word_embeddings to false", f.where(b.Name), name+"."+suffix)
		}
		f.use(b.Name)
	}
	return nil
}

func (f *file) use(name string) { f.used.Store(name, true) }

func (f *file) isUsed(name string) bool {
	_, ok := f.used.Load(name)
	return ok
}

func (f *file) Unused() []string { return slices.DeleteFunc(f.Names(), f.isUsed) }
