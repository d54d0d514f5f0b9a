package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/calibrate"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// allocate gives each original a format, within the budget. price sets the losses of a matrix's options.
// The parts of one stored tensor share a format, so that it can be saved again.
func (n *net) allocate(model string, price func(name string, options []calibrate.Option) error) (map[string]tensor.Format, error) {
	var free []Weight
	var least int64
	budget := int64(n.bits * float64(n.parameters()) / 8)
	left := budget
	for _, w := range n.weights {
		if src := n.originals[w.Name]; src == nil || n.named("embed=") && n.looksUp(w.Name) {
			left, least = left-w.Bytes, least+w.Bytes
		} else {
			free = append(free, w)
			least += slices.MinFunc(n.options(src), func(a, b calibrate.Option) int { return cmp.Compare(a.Bytes, b.Bytes) }).Bytes
		}
	}
	if least > budget {
		return nil, fmt.Errorf("%s cannot be made as small as %v bits a weight: the least is %.2f, with what is skipped or named in the scheme",
			model, n.bits, float64(800*least/n.parameters()+1)/100)
	}
	var tensors [][]calibrate.Option
	index := map[string]int{} // by Weight.Stored
	for _, w := range free {
		options := n.options(n.originals[w.Name])
		if err := price(w.Name, options); err != nil {
			return nil, err
		}
		at, seen := index[w.Stored]
		if !seen {
			index[w.Stored], tensors = len(tensors), append(tensors, options)
			continue
		}
		for i, o := range options { // the same formats, since the parts have the same columns
			tensors[at][i].Bytes += o.Bytes
			tensors[at][i].Loss += o.Loss
		}
	}
	chosen, formats := calibrate.Allocate(tensors, left), map[string]tensor.Format{}
	for _, w := range free {
		formats[w.Name] = chosen[index[w.Stored]].Format
	}
	return formats, nil
}

// guessLoss takes every weight to count equally.
func guessLoss(_ string, options []calibrate.Option) error {
	for i, o := range options {
		options[i].Loss = float64(options[0].Bytes) / float64(int(1)<<(2*o.Format.Code.Bits()))
	}
	return nil
}

func (n *net) looksUp(name string) bool {
	return slices.ContainsFunc(n.graph.Nodes, func(node *ir.Node) bool { return node.Op == ir.Op(ir.Embedding{}) && node.Inputs[0].Name == name })
}

// named reports whether the scheme has an option that starts with prefix.
func (r recipe) named(prefix string) bool { return strings.Contains(r.scheme.String(), ","+prefix) }

// options lists the formats that a budget may give a matrix: those with fast kernels, which agree with the scheme's options.
func (r recipe) options(src tensor.Source) (options []calibrate.Option) {
	stored, shape := src.Describe()
	groups := []string{"", "row"} // the first is for one that the scheme names
	for _, size := range []int{32, 64, 96, 128, 192, 256} {
		if size < shape[1] && shape[1]%size == 0 || size == 64 && shape[1]%32 != 0 {
			groups = append(groups, fmt.Sprint("group=", size))
		}
	}
	for bits := 2; bits <= 8; bits++ {
		for _, group := range groups {
			for _, shift := range []string{"", "sym", "asym"} {
				s, err := quant.ParseScheme(withCode(r.scheme, tensor.DType(bits)) + "," + group + "," + shift)
				if err != nil {
					continue
				}
				format := s.ForMethod(r.method).WeightFormat(stored)
				l, _ := format.Layout(shape...)
				if o := (calibrate.Option{Format: format, Bytes: int64(l.Bytes())}); !slices.Contains(options, o) {
					options = append(options, o)
				}
			}
		}
	}
	return options
}

// withCode spells a scheme with another type of weights.
func withCode(s quant.Scheme, code tensor.DType) string {
	_, options, _ := strings.Cut(s.String(), ",")
	return code.String() + "," + options
}

// budgetScheme spells the commonest width and what holds for all layers, so that it gives the same model under the same budget.
func (n *net) budgetScheme() string {
	var counts [tensor.Int8 + 1]int64
	for _, w := range n.weights {
		if code := n.plan.formats[w.Name].Code; code <= tensor.Int8 { // a shard's plan also lists what stayed float
			counts[code] += w.count()
		}
	}
	text := withCode(n.scheme, tensor.DType(1+slices.Index(counts[1:], slices.Max(counts[1:]))))
	for word := range strings.SplitSeq(n.resolved.String(), ",") {
		if strings.HasPrefix(word, "act") || strings.HasPrefix(word, "kv=") {
			text += "," + word
		}
	}
	s, _ := quant.ParseScheme(text)
	return s.String()
}
