package saved

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/vkquant/vkquant/internal/graphfile"
	"github.com/vkquant/vkquant/internal/network"
)

// listing is a network as it is stored. It spells everything out, so that the network's own types are free to change.
type listing struct {
	Opset     int                 `json:"opset"`
	Inputs    []port              `json:"inputs"`
	Outputs   []port              `json:"outputs"`
	Tensors   []stored            `json:"tensors"`
	Constants map[string]constant `json:"constants"`
	Nodes     []node              `json:"nodes"`
}

type port struct {
	Name  string `json:"name"`
	Type  int32  `json:"type"`
	Shape []dim  `json:"shape,omitzero"`
}

type dim struct {
	Size   int    `json:"size,omitempty"`
	Symbol string `json:"symbol,omitempty"`
}

// stored describes a tensor, whose planes in the file are named after its place in the list. Floats have a Format.
type stored struct {
	Type   int32            `json:"type"`
	Shape  []int            `json:"shape"`
	Format graphfile.Format `json:"format,omitzero"`
}

type constant struct {
	Tensor  int  `json:"tensor"`
	Mutable bool `json:"mutable,omitempty"`
	Literal bool `json:"literal,omitempty"`
}

type node struct {
	Name       string               `json:"name"`
	Op         string               `json:"op"`
	Inputs     []string             `json:"inputs,omitempty"`
	Outputs    []string             `json:"outputs"`
	Attributes map[string]attribute `json:"attributes,omitempty"`
}

// attribute has one field set.
type attribute struct {
	Int     *int     `json:"int,omitzero"`
	Float   *float   `json:"float,omitzero"`
	String  *string  `json:"string,omitzero"`
	Ints    []int    `json:"ints,omitzero"`
	Floats  []float  `json:"floats,omitzero"`
	Strings []string `json:"strings,omitzero"`
	Tensor  *int     `json:"tensor,omitzero"`
}

// float is stored as text, since JSON has no infinities.
type float float32

func (f float) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(f), 'g', -1, 32), nil
}

func (f *float) UnmarshalText(text []byte) error {
	x, err := strconv.ParseFloat(string(text), 32)
	*f = float(x)
	return err
}

// each converts a list, and gives nil only for nil.
func each[From, To any](list []From, convert func(From) To) []To {
	if list == nil {
		return nil
	}
	out := make([]To, len(list))
	for i, v := range list {
		out[i] = convert(v)
	}
	return out
}

func spellPort(p network.Port) port {
	return port{p.Name, int32(p.Elem), each(p.Shape, func(d network.Dim) dim { return dim{d.Size, d.Symbol} })}
}

func (p port) parse() network.Port {
	return network.Port{Name: p.Name, Elem: network.Elem(p.Type), Shape: each(p.Shape, func(d dim) network.Dim {
		return network.Dim{Size: d.Size, Symbol: d.Symbol}
	})}
}

// spell lists n. Place gives each tensor its number, and is told a name for errors.
func spell(n *network.Network, place func(name string, c *network.Constant) int) (listing, error) {
	l := listing{Opset: n.Opset, Inputs: each(n.Inputs, spellPort), Outputs: each(n.Outputs, spellPort), Constants: map[string]constant{}}
	for _, name := range slices.Sorted(maps.Keys(n.Constants)) {
		l.Constants[name] = constant{place(name, n.Constants[name]), n.Constants[name].Mutable, n.Constants[name].Literal}
	}
	for _, from := range n.Nodes {
		to := node{from.Name, from.Op, from.Inputs, from.Outputs, map[string]attribute{}}
		for _, name := range slices.Sorted(maps.Keys(from.Attrs)) {
			var a attribute
			switch v := from.Attrs[name].(type) {
			case int:
				a.Int = &v
			case float32:
				a.Float = new(float(v))
			case string:
				a.String = &v
			case []int:
				a.Ints = append([]int{}, v...)
			case []float32:
				a.Floats = append([]float{}, each(v, func(x float32) float { return float(x) })...)
			case []string:
				a.Strings = append([]string{}, v...)
			case *network.Constant:
				a.Tensor = new(place(from.Name, v))
			default:
				return l, from.Blame(fmt.Errorf("the attribute %s cannot be a %T", name, v))
			}
			to.Attributes[name] = a
		}
		l.Nodes = append(l.Nodes, to)
	}
	return l, nil
}

// parse undoes spell, given the listing's tensors.
func (l listing) parse(tensors []network.Constant) (*network.Network, error) {
	n := &network.Network{Opset: l.Opset, Inputs: each(l.Inputs, port.parse), Outputs: each(l.Outputs, port.parse), Constants: map[string]*network.Constant{}}
	has := func(i int) bool { return i >= 0 && i < len(tensors) }
	for name, c := range l.Constants {
		if !has(c.Tensor) {
			return nil, fmt.Errorf("the constant %s has no tensor", name)
		}
		n.Constants[name] = new(tensors[c.Tensor])
		n.Constants[name].Mutable, n.Constants[name].Literal = c.Mutable, c.Literal
	}
	for _, from := range l.Nodes {
		to := &network.Node{Name: from.Name, Op: from.Op, Inputs: from.Inputs, Outputs: from.Outputs, Attrs: network.Attrs{}}
		for name, a := range from.Attributes {
			switch {
			case a.Int != nil:
				to.Attrs[name] = *a.Int
			case a.Float != nil:
				to.Attrs[name] = float32(*a.Float)
			case a.String != nil:
				to.Attrs[name] = *a.String
			case a.Ints != nil:
				to.Attrs[name] = a.Ints
			case a.Floats != nil:
				to.Attrs[name] = each(a.Floats, func(x float) float32 { return float32(x) })
			case a.Strings != nil:
				to.Attrs[name] = a.Strings
			case a.Tensor != nil && has(*a.Tensor):
				to.Attrs[name] = &tensors[*a.Tensor]
			default:
				return nil, to.Blame(fmt.Errorf("the attribute %s has no value", name))
			}
		}
		n.Nodes = append(n.Nodes, to)
	}
	return n, nil
}
