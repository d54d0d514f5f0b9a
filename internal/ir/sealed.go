package ir

import (
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// Sealed hides a graph, or a template for graphs, inside a type of the public API.
type Sealed struct {
	graph    *Graph
	template *Template
	network  *network.Network
}

// Template makes a graph for each size of its inputs.
type Template struct {
	// Inputs holds Input nodes, whose shapes may have symbols anywhere.
	Inputs  []*Node
	Outputs []string
	// Lower returns the graph for inputs of these shapes, which fit Inputs. Among the graphs of one template,
	// Params and Variables of one name are the same.
	Lower func(shapes map[string][]int) (*Graph, error)
	// Settings names the inputs whose contents decide shapes. If there are any, only the template that Settle gives for them can Lower.
	Settings []string
	Settle   func(contents map[string]*tensor.Tensor) *Template
}

// Seal wraps g.
func Seal(g *Graph) *Sealed { return &Sealed{graph: g} }

// SealNetwork wraps either a graph or a template, with the network that it comes from, if there is one.
func SealNetwork(n *network.Network, g *Graph, t *Template) *Sealed { return &Sealed{g, t, n} }

// Unseal returns the graph in s, or nil if there is none.
func Unseal(s *Sealed) *Graph {
	if s == nil {
		return nil
	}
	return s.graph
}

// TemplateOf returns the template in s, or nil if there is none.
func TemplateOf(s *Sealed) *Template {
	if s == nil {
		return nil
	}
	return s.template
}

// NetworkOf returns the network in s, or nil if there is none.
func NetworkOf(s *Sealed) *network.Network {
	if s == nil {
		return nil
	}
	return s.network
}
