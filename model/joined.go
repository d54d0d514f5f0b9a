package model

import (
	"strings"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/tensor"
)

// band places a weight in a stored matrix that it shares with others.
type band struct {
	first int          // row
	whole weights.Axis // the stored matrix's rows
}

// joinedLinears applies layers whose weights lie one under another in the stored matrix at.stored.
// Each stays a node of its own, named at.name and then its branch's name.
func (n *net) joinedLinears(at layer, x *ir.Node, branches []branch) (results []*ir.Node) {
	var b band
	for _, each := range branches {
		b.whole = weights.Axis{Size: b.whole.Size + each.outputs.Size, Key: strings.TrimPrefix(b.whole.Key+" + "+each.outputs.Key, " + ")}
	}
	set := n.set
	defer func() { n.set = set }()
	for _, each := range branches {
		l := at.sub(each.name, "")
		n.set, n.bands[l.name+".weight"] = banded{set, b}, b
		results = append(results, n.linear(l, x, each.outputs, n.hidden, false))
		b.first += each.outputs.Size
	}
	return results
}

// banded is a set that opens a matrix whole, in whatever format it is stored, and gives one band of it.
type banded struct {
	weights.Set
	band
}

func (b banded) Open(spec weights.Spec) (tensor.Source, error) {
	src, err := b.Set.Open(b.widen(spec))
	if err != nil {
		return nil, err
	}
	return slab.Band(src, b.first, spec.Shape[0].Size)
}

// Input serves weights.InputOf: every band has the whole's order of columns and its activation scale.
func (b banded) Input(spec weights.Spec) (weights.Input, error) {
	return weights.InputOf(b.Set, b.widen(spec))
}

func (b banded) widen(spec weights.Spec) weights.Spec {
	spec.Shape = []weights.Axis{b.whole, spec.Shape[1]}
	return spec
}
