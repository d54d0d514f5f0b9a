package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/quant"
)

// leastGroup is the smallest group that is worth its scale.
const leastGroup = 8

// portableRecipe settles the options that the scheme leaves open, where transformers or vLLM could not load their defaults.
func (l *loader) portableRecipe() (recipe, error) {
	r := l.recipe
	n, err := newNet(l.config, l.set, r)
	if err != nil {
		return r, err
	}
	text := r.scheme.String()
	open := func(keys ...string) bool { return !slices.ContainsFunc(keys, r.named) }
	table := n.graph.Find(n.weights[0].Name).Type.Format
	// A budget could not afford a table of floats, and chooses its own groups.
	if open("embed=") && table.Quantized() && r.bits == 0 {
		text += ",embed=" + table.Model.String()
	}
	act, group, divided := "none", 0, 0
	for _, node := range n.graph.Nodes {
		if _, ok := node.Op.(ir.Linear); !ok || !node.Inputs[1].Type.Format.Quantized() {
			continue
		}
		// With act=auto, only a checkpoint's own scheme quantizes inputs.
		if input := node.Inputs[0].Type.Format; input.Quantized() && act == "none" {
			if act = input.Code.String(); input.Block.Cols > 0 {
				act += fmt.Sprint(",act-group=", input.Block.Cols)
			}
		}
		if w := node.Inputs[1].Type; w.Format.Block.Rows == 1 && w.Format.Block.Cols > 0 {
			group = cmp.Or(group, w.Format.Block.Cols)
			for divided = cmp.Or(divided, group); w.Width().Size%divided != 0; {
				divided /= 2
			}
		}
	}
	if open("act=") {
		text += ",act=" + act
	}
	switch {
	case !open("tensor", "row", "group=", "block=") || divided == group || r.bits > 0:
	case divided < leastGroup:
		text += ",row"
	default:
		text += fmt.Sprint(",group=", divided)
	}
	r.scheme, err = quant.ParseScheme(text)
	return r, err
}

// orSaved gives a recipe with no scheme the one that Quantize recorded in the set, if it did. That restores what
// compressed-tensors has no words for: an act=none that was asked for, and an f32 cache. The weights are in that scheme already.
func (r recipe) orSaved(set weights.Set) recipe {
	if folder, ok := weights.FolderOf(set); ok && r.scheme == (quant.Scheme{}) {
		// An option from a later version leaves the model as its config describes it.
		if scheme, err := quant.ParseScheme(folder.Metadata()[weights.SchemeKey]); err == nil && scheme != r.scheme {
			r.scheme, r.skip, r.saved = scheme, append(slices.Clip(r.skip), "*"), true
		}
	}
	return r
}
