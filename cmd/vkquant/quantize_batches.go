package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/tensor"
)

// calibrationBatch is the size of a batch, where the network leaves it open.
const calibrationBatch = 8

// readBatches cuts a file of a network's inputs along their first axis.
func (a *app) readBatches(path string, g *graph.Graph) ([]map[string]*tensor.Tensor, error) {
	if !isSafetensors(path) {
		return nil, fmt.Errorf("--calibration for a network must be a safetensors file of its inputs, and %s is not", path)
	}
	inputs, err := a.readNetworkInputs(path, g)
	if err != nil {
		return nil, err
	}
	var stacked []string
	ports, size := g.Inputs(), 0
	for _, port := range ports {
		t, first := inputs[port.Name], port.Shape[0]
		fits := func(d graph.Dim, n int) bool { return d.Size() == 0 || d.Size() == n }
		switch {
		case len(t.Data) == 0:
			return nil, fmt.Errorf("%s: the calibration set is empty: %s has the shape %v", path, port.Name, t.Shape)
		case len(t.Shape) != len(port.Shape) || !slices.EqualFunc(port.Shape[1:], t.Shape[1:], fits) || t.Shape[0] < first.Size():
			return nil, fmt.Errorf("%s: %s has the shape %v, and the network takes batches of %v", path, port.Name, t.Shape, port.Shape)
		case t.Shape[0] == first.Size() || first.Size() == 0 && isInner(first, ports):
			continue // such as a mask, which every batch gets whole
		case len(stacked) > 0 && (t.Shape[0] != inputs[stacked[0]].Shape[0] || size > 0 && !fits(first, size)):
			return nil, fmt.Errorf("%s: %s %v and %s %v do not make the same number of batches", path, stacked[0], inputs[stacked[0]].Shape, port.Name, t.Shape)
		}
		stacked, size = append(stacked, port.Name), cmp.Or(size, first.Size())
	}
	if len(stacked) == 0 {
		return []map[string]*tensor.Tensor{inputs}, nil
	}
	items := inputs[stacked[0]].Shape[0]
	if size > 0 && items%size != 0 {
		a.say(fmt.Sprintf("%s: the last %d items are left out, since the network takes batches of %d", path, items%size, size))
		items -= items % size
	}
	size = cmp.Or(size, calibrationBatch)
	var batches []map[string]*tensor.Tensor
	for lo := 0; lo < items; lo += size {
		batch := map[string]*tensor.Tensor{}
		for name, t := range inputs {
			if batch[name] = t; slices.Contains(stacked, name) {
				hi, bytes := min(lo+size, items), len(t.Data)/t.Shape[0]
				batch[name] = &tensor.Tensor{Shape: append([]int{hi - lo}, t.Shape[1:]...), Format: t.Format, Data: t.Data[lo*bytes : hi*bytes]}
			}
		}
		batches = append(batches, batch)
	}
	return batches, nil
}

// isInner reports whether a symbol is some input's size on an axis other than the first, and so counts no items.
func isInner(symbol graph.Dim, ports []graph.Port) bool {
	return slices.ContainsFunc(ports, func(p graph.Port) bool { return slices.Contains(p.Shape[1:], symbol) })
}
