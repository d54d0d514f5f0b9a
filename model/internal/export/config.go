package export

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/tensor"
)

// Config is the quantization_config of config.json.
type Config struct {
	Method  string            `json:"quant_method"`
	Version int               `json:"version,omitempty"`
	Status  string            `json:"quantization_status"`
	Format  string            `json:"format"`
	Groups  map[string]*group `json:"config_groups"`
	Ignore  []string          `json:"ignore"`
	Cache   arguments         `json:"kv_cache_scheme,omitzero"`
	// Dequantize is a setting of transformers.
	Dequantize bool `json:"dequantize,omitempty"`
}

type group struct {
	scheme
	Targets []string `json:"targets"`
}

// scheme is what the modules of a group share.
type scheme struct {
	Format  string    `json:"format"`
	Weights arguments `json:"weights"`
	Input   arguments `json:"input_activations,omitzero"`
}

type arguments struct {
	Type      string `json:"type"`
	Bits      int    `json:"num_bits"`
	Symmetric bool   `json:"symmetric"`
	Strategy  string `json:"strategy"`
	Group     int    `json:"group_size,omitempty"`
	Block     [2]int `json:"block_structure,omitzero"`
	Dynamic   bool   `json:"dynamic"`
	// Only our own method has these.
	Encoding string `json:"encoding,omitempty"`
	Offset   bool   `json:"offset,omitempty"`
}

func newArguments(f tensor.Format, strategy string) arguments {
	a := arguments{Type: "int", Bits: f.Code.Bits(), Symmetric: f.Shift == tensor.Symmetric, Strategy: strategy, Offset: f.Shift == tensor.Offset}
	if f.Code.IsFloat8() {
		a.Type = "float"
	}
	if f.Code == tensor.E5M2 {
		a.Encoding = f.Code.String()
	}
	if strategy == "group" {
		a.Group = f.Block.Cols
	}
	return a
}

func (x laid) scheme() scheme {
	s := scheme{Format: "float-quantized", Weights: newArguments(x.format, x.strategy)}
	if x.packed {
		s.Format = "pack-quantized"
	} else if x.format.Code.IsInt() {
		s.Format = "int-quantized"
	}
	if x.strategy == "block" {
		s.Weights.Block = [2]int{cmp.Or(x.format.Block.Rows, x.Rows), cmp.Or(x.format.Block.Cols, x.Cols)}
	}
	if x.Input.Quantized() {
		if s.Input = newArguments(x.Input, "token"); x.Input.Block.Cols > 0 {
			s.Input = newArguments(x.Input, "group")
		}
		s.Input.Dynamic = true
	}
	return s
}

// Config describes the model, unless its Method is empty.
func (m *Model) Config() Config {
	c := Config{Method: m.Method(), Status: "compressed", Groups: map[string]*group{}, Ignore: []string{}}
	// Our own method names each module as the files do.
	target, plain := func(name string) string { return name }, c.Method == Compressed && m.Target == nil
	if c.Method == Own {
		c.Version = version
	} else if m.Target != nil {
		target, c.Ignore = m.Target, append(c.Ignore, m.Ignore...)
	}
	var groups []*group
	for _, x := range m.lay() {
		if !x.format.Quantized() {
			if x.Class == Linear && c.Method == Compressed {
				c.Ignore = append(c.Ignore, target(x.Name))
			}
			continue
		}
		s := x.scheme()
		i := slices.IndexFunc(groups, func(g *group) bool { return g.scheme == s })
		if i < 0 {
			i, groups = len(groups), append(groups, &group{scheme: s})
		}
		groups[i].Targets, plain = append(groups[i].Targets, target(x.Name)), plain && x.Class == Linear
	}
	// One scheme for all layers takes its usual short form. vLLM's head is no Linear, so it keeps its name.
	if plain && len(groups) == 1 {
		head := slices.DeleteFunc(groups[0].Targets, func(name string) bool { return name != "lm_head" })
		groups[0].Targets = append([]string{"Linear"}, head...)
	}
	c.Format = "dense"
	for i, g := range groups {
		if c.Groups[fmt.Sprint("group_", i)] = g; i == 0 {
			c.Format = g.Format
		} else if c.Format != g.Format {
			c.Format = "mixed-precision"
		}
	}
	c.Dequantize = m.Dequantize && c.Method == Compressed
	if c.Method == Compressed && len(m.Float8Caches) > 0 {
		c.Cache = newArguments(tensor.Format{Code: tensor.E4M3}, "tensor")
	}
	return c
}
