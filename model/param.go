package model

import (
	"cmp"
	"fmt"

	"github.com/vkquant/vkquant/internal/convert"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/search"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// recipe is what, beside the checkpoint, decides a model's graph.
type recipe struct {
	scheme  quant.Scheme
	method  quant.Method
	skip    []string
	context int
	// saved says that the scheme is the one that the checkpoint recorded.
	saved bool
	// integerGroup is the device's ActivationGroup, which resolves act=auto.
	integerGroup int
	// cache, if set, replaces the scheme's type for the KV cache.
	cache tensor.DType
	// bits is the budget for each weight, or 0.
	bits   float64
	sample corpus
	plan   plan
	// originals is filled in as a graph is built, with the matrices that it quantizes, as they are stored.
	originals map[string]tensor.Source
}

// param adds a tensor of the checkpoint, in the format that choose gives for its stored one.
func (n *net) param(name string, spec weights.Spec, choose func(stored tensor.Format) tensor.Format) *ir.Node {
	src, err := n.set.Open(spec)
	if err != nil {
		n.Fail(err)
		return nil
	}
	stored, shape := src.Describe()
	format, where := choose(stored), n.set.Where(spec.Name)
	format = cmp.Or(n.plan.formats[name], format)
	if format.Quantized() && format != stored {
		n.noteOriginal(name, src, where)
	}
	if src, err = convert.Lazy(src, format, n.conversion(name)); err != nil {
		n.Fail(fmt.Errorf("%s: %w", where, err))
		return nil
	}
	src = cmp.Or(n.plan.codes[name], src)
	l, _ := format.Layout(shape...)
	n.weights = append(n.weights, Weight{Name: name, Stored: spec.Name, Shape: shape, Format: format.String(), Bytes: int64(l.Bytes())})
	return n.Add(name, ir.Param{Source: (&metered{Source: src, where: where, meter: n.progress}).source()})
}

// noteOriginal keeps, for calibration, a matrix that is to be quantized.
func (n *net) noteOriginal(name string, src tensor.Source, where string) {
	if n.originals == nil {
		n.originals = map[string]tensor.Source{}
	}
	n.originals[name] = &metered{Source: src, where: where, meter: &meter{}}
}

// conversion says how a weight's codes are chosen, short of GPTQ.
func (n *net) conversion(name string) convert.Options {
	if n.method == quant.MinMax {
		return convert.Options{}
	}
	if squares := n.plan.sensitivity.Squares(name); squares != nil {
		return convert.Options{Rounds: search.Thorough, Squares: func() ([]float32, error) { return squares, nil }}
	}
	return convert.Options{Rounds: search.Quick, Squares: func() ([]float32, error) { return n.guessSquares(name) }}
}

func asStored(stored tensor.Format) tensor.Format { return stored }
