package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// storedWord stands in a scheme for the weights as they are.
const storedWord = "stored"

// weightWords returns what a scheme says of the layers' weights, and the rest of it.
func weightWords(s quant.Scheme) (weights, rest []string) {
	for word := range strings.SplitSeq(s.String(), ",") {
		if key, _, _ := strings.Cut(word, "="); slices.Contains([]string{"act", "act-group", "embed", "kv"}, key) {
			rest = append(rest, word)
		} else if word != "" && word != storedWord {
			weights = append(weights, word)
		}
	}
	return weights, rest
}

// keeps reports whether quantized weights already are all that the scheme says of weights. Its defaults are for
// floats: quantizing codes again in other groups would only add error.
func (n *net) keeps(stored tensor.Format) bool {
	asked, _ := weightWords(n.scheme)
	has := strings.Split(stored.String(), ",")
	return stored.Quantized() && !slices.ContainsFunc(asked, func(word string) bool { return !slices.Contains(has, word) })
}

// schemeText is the resolved scheme, unless a checkpoint has its own way with the weights or inputs. It is then
// the weights that were asked for, with a note of what the layers hold.
func (n *net) schemeText() string {
	asked, given := weightWords(n.scheme)
	if n.saved && !n.uniform() { // a budget or skips went with it
		asked, given = nil, nil
	}
	sizes, inputs := map[string]int{}, map[string]int{}
	quantized, differs := false, false
	for _, node := range n.graph.Nodes {
		if _, ok := node.Op.(ir.Linear); !ok {
			continue
		}
		x, w := node.Inputs[0], node.Inputs[1]
		has, resolved := w.Type.Format, n.resolved.WeightFormat(w.Type.Format)
		if w.Name == n.weights[0].Name { // a tied head
			resolved = n.resolved.EmbeddingFormat(has)
		}
		sizes[has.String()] += w.Type.Shape[0].Size * w.Type.Shape[1].Size
		quantized = quantized || has.Quantized()
		differs = differs || has != resolved && (asked == nil || n.keeps(has) && w.Name != n.weights[0].Name)
		format, _ := n.resolved.ActivationFormat(has)
		if op, ok := x.Op.(ir.Quantize); ok && op != (ir.Quantize{Format: format}) {
			inputs[describeInput(op)]++
		}
	}
	plain := n.resolved.String()
	if _, err := quant.ParseScheme(plain); asked == nil {
		table := n.graph.Find(n.weights[0].Name).Type.Format
		differs = (differs || err != nil || n.resolved.EmbeddingFormat(table) != table) && (quantized || table.Quantized())
	}
	if !differs && len(inputs) == 0 {
		return plain
	}

	note := commonest(sizes)
	if len(inputs) > 0 {
		note += "; inputs " + commonest(inputs)
	}
	_, rest := weightWords(n.resolved)
	rest = slices.DeleteFunc(rest, func(word string) bool {
		return strings.HasPrefix(word, "act") && len(inputs) > 0 || strings.HasPrefix(word, "embed") && asked == nil && !slices.Contains(given, word)
	})
	if asked == nil {
		asked = []string{storedWord}
	}
	asked[0] += "(" + note + ")"
	return strings.Join(append(asked, rest...), ",")
}

// uniform reports whether the table and every layer are in the resolved scheme. A fused layer may repeat its scales by row.
func (n *net) uniform() bool {
	table := n.graph.Find(n.weights[0].Name)
	return n.resolved.EmbeddingFormat(table.Type.Format) == table.Type.Format && !slices.ContainsFunc(n.graph.Nodes, func(node *ir.Node) bool {
		if _, ok := node.Op.(ir.Linear); !ok || node.Inputs[1] == table {
			return false
		}
		has := node.Inputs[1].Type.Format
		want := n.resolved.WeightFormat(has)
		want.Block.Rows = has.Block.Rows
		return has != want
	})
}

func describeInput(op ir.Quantize) string {
	if op.Scale != 0 {
		return "static " + op.Format.Code.String()
	}
	return strings.TrimSuffix(op.Format.String(), ",scale=f32")
}

// commonest lists the three keys of the greatest counts.
func commonest(counts map[string]int) string {
	const most = 3
	keys := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	if len(keys) > most {
		keys = append(keys[:most], fmt.Sprint(len(keys)-most, " more"))
	}
	return strings.Join(keys, " + ")
}
