package gpu

import (
	"cmp"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// fewTokens is the most that the matrix-vector kernels take. Beyond it arithmetic, not memory, is the bound.
const fewTokens = 8

// chain is consecutive steps that one dispatch of matvec.comp runs. All but the first product are optional:
//
//	norm → quantize → product 0 → RoPE or an activation, which product 1 may gate
//	                  product 1 → RoPE → store
//	                  product 2 → store
type chain struct {
	steps                 []*ir.Step
	normalizer, quantizer *ir.Step
	products              []*ir.Step
	activation            *ir.Step
	// rotations and stores go by product.
	rotations, stores [3]*ir.Step
}

// findChain returns the longest chain at the head of steps, or nil if none starts there.
func (c *compiler) findChain(steps []*ir.Step, fuse bool) *chain {
	if steps[0].Output.Layout.Rows > fewTokens {
		return nil
	}
	ch := &chain{}
	take := func(add func(*ir.Step) bool) bool {
		if len(ch.steps) == len(steps) || !add(steps[len(ch.steps)]) {
			return false
		}
		ch.steps = steps[:len(ch.steps)+1]
		return true
	}
	if fuse = fuse && c.Limits.MaxStorageBuffers >= fusedBindings; fuse {
		take(ch.addNorm)
		take(func(s *ir.Step) bool { return ch.addQuantize(s, c.Limits.SharedBytes) })
	}
	if !take(ch.addProduct) {
		return nil
	}
	for more := fuse && len(shardsOfWeights(ch.products[0])) == 1; more; {
		more = take(ch.addProduct) || take(ch.addActivation) || take(ch.addRotation) || take(ch.addStore)
	}
	return ch
}

func shardsOfWeights(product *ir.Step) []*shard { return product.Inputs[1].Buffer.(*buffer).shards }

// takes reports whether s can follow the chain: its first input is x, unless that is nil, and the chain makes no other.
// Workgroups cannot wait for each other's results.
func (ch *chain) takes(s *ir.Step, x *ir.Value) bool {
	return (x == nil || s.Inputs[0] == x) && !slices.ContainsFunc(s.Inputs[1:], ch.makes)
}

func (ch *chain) makes(v *ir.Value) bool {
	return slices.ContainsFunc(ch.steps, func(s *ir.Step) bool { return s.Output == v })
}

// x returns what the next step must read, or nil for an empty chain.
func (ch *chain) x() *ir.Value {
	switch {
	case len(ch.products) > 0:
		return ch.products[0].Inputs[0]
	case len(ch.steps) > 0:
		return ch.steps[len(ch.steps)-1].Output
	}
	return nil
}

func (ch *chain) addNorm(s *ir.Step) bool {
	switch s.Op.(type) {
	case ir.RMSNorm, ir.LayerNorm:
		if k := s.Output.Layout.Cols; k%chunk == 0 && s.Inputs[1].Layout.Cols == k {
			ch.normalizer = s
		}
	}
	return ch.normalizer != nil
}

// Every workgroup quantizes all of x, which pays for a token or two and no more.
func (ch *chain) addQuantize(s *ir.Step, sharedBytes int) bool {
	l := s.Output.Layout
	if op, ok := s.Op.(ir.Quantize); ok && !op.PowerOfTwo && ch.takes(s, ch.x()) && l.Rows <= 2 && l.Block.Rows == 1 && l.Cols%chunk == 0 &&
		ruleBytes*l.Rows*l.Grid.Cols <= sharedBytes/4 {
		ch.quantizer = s
	}
	return ch.quantizer != nil
}

func (ch *chain) addProduct(s *ir.Step) bool {
	op, ok := s.Op.(ir.Linear)
	if !ok || s.Use(1) != ir.Weights || !ch.takes(s, ch.x()) {
		return false
	}
	if len(ch.products) > 0 {
		first, w := ch.products[0], shardsOfWeights(s)
		if len(ch.products) == 3 || ch.activation != nil || len(w) > 1 || op.Residual || first.Op.(ir.Linear).Residual ||
			!shareRuns(shardsOfWeights(first)[0].planes, w[0].planes) {
			return false
		}
		// Each format has its own copy of the loop, which for several tokens takes long to compile.
		if s.Output.Layout.Rows > 2 && s.Inputs[1].Format != first.Inputs[1].Format {
			return false
		}
	}
	ch.products = append(ch.products, s)
	return true
}

// result returns the product whose result v is, after its RoPE if it has one, or −1. Later nodes work on whole quads.
func (ch *chain) result(v *ir.Value) int {
	for i, s := range ch.products {
		if ch.rotations[i] != nil {
			s = ch.rotations[i]
		}
		if s.Output == v && v.Layout.Cols%4 == 0 && ch.stores[i] == nil && ch.activation == nil {
			return i
		}
	}
	return -1
}

func (ch *chain) addActivation(s *ir.Step) bool {
	if _, ok := s.Op.(ir.Activate); !ok || len(s.Inputs) != len(ch.products) || ch.rotations != [3]*ir.Step{} {
		return false
	}
	for i, v := range s.Inputs {
		if ch.result(v) != i {
			return false
		}
	}
	ch.activation = s
	return true
}

func (ch *chain) addRotation(s *ir.Step) bool {
	if _, ok := s.Op.(ir.RoPE); !ok || !ch.takes(s, nil) || s.Inputs[1].Layout.Cols%8 != 0 {
		return false
	}
	i, earlier := ch.result(s.Inputs[0]), anyOf(ch.rotations)
	if i < 0 || i > 1 || ch.rotations[i] != nil || earlier != nil && earlier.Inputs[1] != s.Inputs[1] {
		return false
	}
	ch.rotations[i] = s
	return true
}

func (ch *chain) addStore(s *ir.Step) bool {
	if _, ok := s.Op.(ir.Store); !ok || ch.makes(s.Output) {
		return false
	}
	i, earlier := ch.result(s.Inputs[1]), anyOf(ch.stores)
	if i < 1 || earlier != nil && (earlier.Inputs[2] != s.Inputs[2] || earlier.Output.Format != s.Output.Format) {
		return false
	}
	ch.stores[i] = s
	return true
}

func anyOf(steps [3]*ir.Step) *ir.Step { return cmp.Or(steps[:]...) }

// mask has a bit for each step that is there.
func mask(steps [3]*ir.Step) (bits int) {
	for i, s := range steps {
		bits |= flag(s != nil) << i
	}
	return bits
}
