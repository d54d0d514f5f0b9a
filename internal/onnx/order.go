package onnx

import (
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/internal/network"
)

// ordered returns nodes so that each follows those that it reads, and otherwise as they are.
// Each value must come from exactly one of them, or be an input or a constant of n.
func ordered(n *network.Network, nodes []*network.Node) (sorted []*network.Node, err error) {
	producers := map[string]*network.Node{}
	for name := range n.Constants {
		producers[name] = nil
	}
	for _, port := range n.Inputs {
		if _, twice := producers[port.Name]; twice || port.Name == "" {
			return nil, fmt.Errorf("each input needs a name of its own, which %q is not", port.Name)
		}
		producers[port.Name] = nil
	}
	for _, node := range nodes {
		for _, name := range node.Outputs {
			if _, twice := producers[name]; twice {
				return nil, node.Blame(fmt.Errorf("something else also gives %q", name))
			} else if name != "" {
				producers[name] = node
			}
		}
	}
	for _, port := range n.Outputs {
		if _, given := producers[port.Name]; !given {
			return nil, fmt.Errorf("nothing gives the output %q", port.Name)
		}
	}
	started, done := map[*network.Node]bool{}, map[*network.Node]bool{nil: true}
	var visit func(*network.Node) error
	visit = func(node *network.Node) error {
		if done[node] {
			return nil
		}
		if started[node] {
			return node.Blame(errors.New("it depends on its own result"))
		}
		started[node] = true
		for _, name := range node.Inputs {
			producer, given := producers[name]
			if !given && name != "" {
				return node.Blame(fmt.Errorf("nothing gives its input %q", name))
			}
			if err := visit(producer); err != nil {
				return err
			}
		}
		done[node], sorted = true, append(sorted, node)
		return nil
	}
	for _, node := range nodes {
		if err := visit(node); err != nil {
			return nil, err
		}
	}
	return sorted, nil
}
