package main

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// sizeFlag is for the commands that make up a network's inputs when they are given none.
type sizeFlag struct {
	Size []string `xor:"size" placeholder:"NAME=N" help:"For a network without -i: a symbolic size of its seeded inputs. NAME is a symbol, or batch (default 1), channels (3), image (224) or sequence (128)."`
}

// roles holds the default size of each sort of axis.
var roles = map[string]int{"batch": 1, "channels": 3, "image": 224, "sequence": 128}

// roleOf guesses what an axis counts. Images are channels-first, unless only their last axis is fixed.
func roleOf(shape []network.Dim, axis int) string {
	switch {
	case axis == 0:
		return "batch"
	case len(shape) < 4:
		return "sequence"
	case axis == 1 && shape[len(shape)-1].Symbol != "":
		return "channels"
	}
	return "image"
}

// symbolSizes gives each symbol of the inputs the size that flags give it or its role, or else its role's default.
func symbolSizes(inputs []network.Port, flags []string) (map[string]int, error) {
	role, names := map[string]string{}, map[string]bool{}
	for _, port := range inputs {
		for axis, d := range port.Shape {
			if d.Symbol != "" && role[d.Symbol] == "" {
				role[d.Symbol] = roleOf(port.Shape, axis)
				names[d.Symbol], names[role[d.Symbol]] = true, true
			}
		}
	}
	given, sizes := map[string]int{}, map[string]int{}
	for _, flag := range flags {
		name, number, _ := strings.Cut(flag, "=")
		size, err := strconv.Atoi(number)
		switch given[name] = size; {
		case err != nil || size < 1:
			return nil, fmt.Errorf("--size takes a name and a positive number, as in batch=8, not %q", flag)
		case len(names) == 0:
			return nil, fmt.Errorf("--size %s: the network's inputs have fixed sizes", flag)
		case !names[name]:
			return nil, fmt.Errorf("--size %s: the network has no such size, only %s", flag, strings.Join(slices.Sorted(maps.Keys(names)), ", "))
		}
	}
	for symbol := range role {
		sizes[symbol] = cmp.Or(given[symbol], given[role[symbol]], roles[role[symbol]])
	}
	return sizes, nil
}

// seededInputs makes up a network's inputs, and says their shapes.
func (a *app) seededInputs(g *graph.Graph, flags []string) (map[string]*tensor.Tensor, error) {
	if t := ir.TemplateOf((*ir.Sealed)(g)); t != nil && len(t.Settings) > 0 {
		return nil, fmt.Errorf("what the input %s holds decides shapes, so it cannot be made up: give the inputs with -i", t.Settings[0])
	}
	n := networkOf(g)
	sizes, err := symbolSizes(n.Inputs, flags)
	if err != nil {
		return nil, err
	}
	inputs, rng := map[string]*tensor.Tensor{}, rand.New(rand.NewPCG(1, 0))
	var shapes []string
	for _, port := range n.Inputs {
		shape := []int{1}
		for axis, d := range port.Shape {
			shape = append(shape[:axis], cmp.Or(d.Size, sizes[d.Symbol]))
		}
		if l, err := ir.Float.Layout(shape...); err != nil || int64(l.Bytes()) > cmp.Or(hostmem.Available(), 1<<34)/2 {
			return nil, fmt.Errorf("the input %s would be %v, which is too large for this machine's memory", port.Name, shape)
		}
		if inputs[port.Name], err = seededInput(n, port, shape, rng); err != nil {
			return nil, err
		}
		shapes = append(shapes, fmt.Sprint(port.Name, " ", shape))
	}
	a.say("using seeded inputs: " + strings.Join(shapes, ", "))
	return inputs, nil
}

// seededInput gives floats a normal distribution, and ids and 8-bit codes a uniform one. Masks and other integers are 1.
func seededInput(n *network.Network, port network.Port, shape []int, rng *rand.Rand) (*tensor.Tensor, error) {
	kind, _ := typeOf(port.Elem)
	isMask := port.Elem == network.Bool || strings.Contains(strings.ToLower(port.Name), "mask")
	if port.Elem.IsFloat() {
		values := slices.Repeat([]float32{1}, ir.Count(shape))
		for i := 0; !isMask && i < len(values); i++ {
			values[i] = float32(rng.NormFloat64())
		}
		values, err := roundTo(kind, values)
		return tensor.FromFloat32(values, shape...), err
	}
	lo, hi := 1, 1
	if rows := tableRows(n, port.Name); rows > 0 {
		lo, hi = 0, min(rows-1, kind.hi)
	} else if kind.bytes == 1 && !isMask {
		lo, hi = kind.lo, kind.hi
	}
	words := make([]int32, ir.Count(shape))
	for i := range words {
		words[i] = int32(lo + rng.IntN(hi-lo+1))
	}
	return tensor.FromInt32(words, shape...), nil
}

// tableRows returns the length of the shortest constant table that an input's values index, or 0 if there is none.
func tableRows(n *network.Network, input string) (rows int) {
	for _, node := range n.Readers(input) {
		table := node.Input(0)
		if from := n.Producer(table); from != nil && from.Op == "DequantizeLinear" {
			table = from.Input(0)
		}
		axis, _ := node.Attrs["axis"].(int)
		if c := n.Constants[table]; (node.Op == "Gather" || node.Op == network.Embedding) && axis == 0 && c != nil && len(c.Shape) > 0 {
			rows = min(cmp.Or(rows, c.Shape[0]), c.Shape[0])
		}
	}
	return rows
}
