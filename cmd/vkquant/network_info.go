package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/model"
)

// networkInfo is the JSON of info for a network.
type networkInfo struct {
	Name          string         `json:"name"`
	Scheme        string         `json:"scheme"`
	Opset         int            `json:"opset"`
	Parameters    int64          `json:"parameters"`
	WeightBytes   int64          `json:"weight_bytes"`
	BitsPerWeight *float64       `json:"bits_per_weight"`
	Inputs        []portInfo     `json:"inputs"`
	Outputs       []portInfo     `json:"outputs"`
	Operators     map[string]int `json:"operators"`
	Weights       []model.Weight `json:"weights"`
}

type portInfo struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Shape holds sizes and symbols, and is nil if it is not declared.
	Shape []any `json:"shape"`
}

func infoOf(port network.Port) portInfo {
	info := portInfo{Name: port.Name, Type: port.Elem.String()}
	if port.Shape != nil {
		info.Shape = []any{}
	}
	for _, d := range port.Shape {
		info.Shape = append(info.Shape, map[bool]any{true: d.Size, false: cmp.Or(d.Symbol, "?")}[d.Size > 0])
	}
	return info
}

func describePort(port network.Port) string {
	if port.Shape == nil {
		return port.Elem.String()
	}
	return fmt.Sprint(port.Elem, " ", infoOf(port).Shape)
}

// describeNetwork counts each constant once. Scales and zero points count as bytes alone, and shapes, indices, masks
// and other scalars not at all.
func describeNetwork(g *graph.Graph) networkInfo {
	n := networkOf(g)
	info := networkInfo{Opset: n.Opset, Inputs: []portInfo{}, Operators: map[string]int{}, Weights: []model.Weight{}}
	for _, port := range n.Inputs {
		info.Inputs = append(info.Inputs, infoOf(port))
	}
	for _, port := range n.Outputs {
		info.Outputs = append(info.Outputs, infoOf(port))
	}
	scaling := map[string][]int{
		"QuantizeLinear": {1, 2}, "DequantizeLinear": {1, 2}, "ConvInteger": {2, 3}, "MatMulInteger": {2, 3},
		"QLinearConv": {1, 2, 4, 5, 6, 7}, "QLinearMatMul": {1, 2, 4, 5, 6, 7},
	}
	scales, counted := map[string]bool{}, map[*network.Constant]bool{}
	for _, node := range n.Nodes {
		info.Operators[node.Op]++
		for _, i := range scaling[node.Op] {
			scales[node.Input(i)] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(n.Constants)) {
		c := n.Constants[name]
		if counted[c] || c.Elem == network.Int64 || c.Elem == network.Bool || len(c.Shape) == 0 && !scales[name] {
			continue
		}
		w := weightOf(name, c)
		if counted[c], info.WeightBytes = true, info.WeightBytes+w.Bytes; !scales[name] {
			info.Parameters, info.Weights = info.Parameters+int64(ir.Count(c.Shape)), append(info.Weights, w)
		}
	}
	if info.Parameters > 0 {
		info.BitsPerWeight = new(8 * float64(info.WeightBytes) / float64(info.Parameters))
	}
	return info
}

func weightOf(name string, c *network.Constant) model.Weight {
	w := model.Weight{Name: name, Shape: c.Shape, Format: c.Elem.String(), Bytes: int64(len(c.Data))}
	switch {
	case c.Source != nil:
		format, shape := c.Source.Describe()
		l, _ := format.Layout(shape...)
		w.Format, w.Bytes = format.String(), int64(l.Bytes())
	case c.Elem == network.Int4 || c.Elem == network.Uint4:
		w.Bytes = int64(codec.CeilDiv(len(c.Data), 2))
	}
	return w
}

func (c *infoCommand) network(ctx context.Context, a *app) error {
	g, err := a.openNetwork(ctx, c.Model)
	if err != nil {
		return err
	}
	if a.scheme() != "" {
		d, err := a.open()
		if err != nil {
			return err
		}
		defer d.Close()
		if g, err = a.quantizeNetwork(ctx, d, g); err != nil {
			return err
		}
	}
	info := describeNetwork(g)
	if info.Name, info.Scheme = c.Model, a.networkScheme(); a.JSON {
		return a.printJSON(info)
	}
	rows := []table.Row{{"model", info.Name}, {"scheme", info.Scheme}}
	for _, port := range networkOf(g).Inputs {
		rows = append(rows, table.Row{"input", printable(port.Name + ": " + describePort(port))})
	}
	for _, port := range networkOf(g).Outputs {
		rows = append(rows, table.Row{"output", printable(port.Name + ": " + describePort(port))})
	}
	var operators []string
	for _, op := range slices.Sorted(maps.Keys(info.Operators)) {
		operators = append(operators, fmt.Sprint(info.Operators[op], " ", op))
	}
	return a.printTables(append(rows,
		table.Row{"operators", fmt.Sprintf("%s (opset %d)", strings.Join(operators, ", "), info.Opset)},
		table.Row{"parameters", info.Parameters},
		table.Row{"weights", megabytes(info.WeightBytes) + ", " + figure("%.2f", info.BitsPerWeight) + " bits each"},
		table.Row{},
	), weightRows(info.Weights))
}
