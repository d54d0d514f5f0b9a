// Package weights gives a checkpoint's tensors as sources that read nothing until they are asked for rows.
package weights

import (
	"fmt"
	"strings"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Axis is a length that the config implies, with the keys that it came from.
type Axis struct {
	Size int
	Key  string
}

// Times returns the product of two axes.
func (a Axis) Times(b Axis) Axis { return Axis{a.Size * b.Size, a.Key + " × " + b.Key} }

// Spec asks for a tensor of a checkpoint.
type Spec struct {
	Name  string
	Shape []Axis
	// Transposed says that the matrix is stored as [inputs, outputs]. It is given as [outputs, inputs].
	Transposed bool
	// If Parts is above 1, the stored tensor joins that many of this Shape along its last axis, and Part is wanted.
	Part, Parts int
	// LessOne says that transformers stores the values less 1, as it does Gemma's norms. They are given whole, in f32.
	LessOne bool
	// Sorted accepts the columns in the Order that InputOf gives. Without it, weights that have one come as floats.
	Sorted bool
}

// Set is the tensors of one model.
type Set interface {
	// Open returns a tensor, still packed if it is quantized, or says how the checkpoint differs from the spec.
	Open(spec Spec) (tensor.Source, error)
	// Tie makes name stand for a tensor that the checkpoint may hold under that name, as alias, or as both.
	Tie(name, alias string) error
	// Where names a tensor and its file, for a message.
	Where(name string) string
	// Unused returns the names of the tensors that were never opened.
	Unused() []string
	Close() error
}

// sizes returns the shape of the tensor that the spec gives.
func (s Spec) sizes() []int {
	sizes := make([]int, len(s.Shape))
	for i, a := range s.Shape {
		sizes[i] = a.Size
	}
	return sizes
}

// stored returns the shape that the checkpoint should have, and the keys behind it.
func (s Spec) stored() (sizes []int, keys string) {
	axes := append([]Axis{}, s.Shape...)
	if s.Transposed {
		axes[0], axes[1] = axes[1], axes[0]
	}
	if last := len(axes) - 1; s.Parts > 1 {
		axes[last] = Axis{s.Parts, fmt.Sprint(s.Parts)}.Times(axes[last])
	}
	names := make([]string, len(axes))
	for i, a := range axes {
		names[i] = a.Key
	}
	return Spec{Shape: axes}.sizes(), strings.Join(names, ", ")
}

// dense is a source of floats whose rows come from a function.
type dense struct {
	code  tensor.DType
	shape []int
	fill  func(dst []byte, lo, hi int)
}

func (d *dense) Describe() (tensor.Format, []int) { return tensor.Format{Code: d.code}, d.shape }

func (d *dense) ReadRows(lo, hi int) (*tensor.Tensor, error) { return slab.Fresh(filler{d}, lo, hi) }

// filler is a dense source for which small pieces cost no more than large ones.
type filler struct{ *dense }

func (f filler) FillRows(dst *tensor.Tensor, first int) error {
	f.fill(dst.Data, first, first+dst.Shape[0])
	return nil
}

// Computed returns an f32 matrix whose rows are made as they are read, by concurrent calls that each write all of one.
func Computed(rows, cols int, fill func(dst []float32, row int)) tensor.Source {
	return filler{&dense{tensor.F32, []int{rows, cols}, func(dst []byte, lo, hi int) {
		for row := lo; row < hi; row++ {
			fill(codec.View[float32](dst)[(row-lo)*cols:][:cols], row)
		}
	}}}
}
