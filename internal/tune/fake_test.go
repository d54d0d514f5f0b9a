package tune

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/tensor"
)

const tokens, width = 21, 160

// card is the reference device with variants and a clock of its own. A variant's name is its time in microseconds,
// and then any fault that it has.
type card struct {
	// offers has the variants of the nodes whose names start with each key, which is their work.
	offers map[string][]string
	// shares makes each product's dispatch run the node after it too.
	shares bool
	// clock multiplies the times of a run.
	clock func(run int) float64
	// compiled is called with the count of compilations.
	compiled func(count int)

	t                    *testing.T
	graph                *ir.Graph
	device               ir.Device
	call                 ir.Call
	compiles, open, runs int
}

func normal(seed uint64, shape ...int) *tensor.Tensor {
	t, _ := tensor.New(ir.Float, shape...)
	rng := rand.New(rand.NewPCG(seed, 0))
	for i := range codec.View[float32](t.Data) {
		codec.View[float32](t.Data)[i] = float32(rng.NormFloat64() / 8)
	}
	return t
}

// ready gives the card a graph of two layers and an attention.
func (c *card) ready(t *testing.T) *card {
	var b ir.Builder
	param := func(name string, t *tensor.Tensor) *ir.Node { return b.Add(name, ir.Param{Source: t}) }
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(tokens, width)}})
	c.call.Inputs = [][]byte{normal(1, tokens, width).Data}
	for _, layer := range []string{"0", "1"} {
		up := b.Add("up"+layer, ir.Linear{}, x, param("w.up"+layer, normal(2, width, width)))
		up = b.Add("silu"+layer, ir.Activate{Function: ir.SiLU}, up)
		x = b.Add("down"+layer, ir.Linear{Bias: true, Residual: true}, up, param("w.down"+layer, normal(3, width, width)), param("bias"+layer, normal(4, width)), x)
	}
	indices := func(name string, values []int32) *ir.Node {
		c.call.Inputs = append(c.call.Inputs, codec.Bytes(values))
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: ir.Fixed(len(values))}})
	}
	pool := b.Add("pool", ir.State{Code: tensor.F32, Cols: width, Initial: normal(5, 2*ir.PageSize, width)})
	var lengths []int32
	for i := range int32(tokens) {
		lengths = append(lengths, i+1)
	}
	x = b.Add("attend", ir.Attention{Heads: 5, KVHeads: 5, HeadDim: 32, Scale: 1}, x, pool, pool,
		indices("pages", []int32{1, 0}), indices("firsts", make([]int32, tokens)), indices("lengths", lengths))
	c.t, c.graph, c.device = t, oracle.Must(b.Finish(x))(t), reference.New()
	c.call.Outputs = [][]byte{make([]byte, 4*tokens*width)}
	t.Cleanup(func() {
		if c.open != 0 {
			t.Errorf("%d programs were left open", c.open)
		}
	})
	return c
}

func (c *card) compile(pick ir.Picker) (ir.Program, error) {
	if c.compiles++; c.compiled != nil {
		c.compiled(c.compiles)
	}
	inner, err := c.device.Compile(c.graph, ir.CompileOptions{Bind: func(n *ir.Node, use ir.Use) (ir.Buffer, error) {
		if state, ok := n.Op.(ir.State); ok {
			return c.device.Upload(c.t.Context(), state.Initial, use)
		}
		return c.device.Upload(c.t.Context(), n.Op.(ir.Param).Source, use)
	}})
	if err != nil {
		return nil, err
	}
	p := &program{inner, c, map[*ir.Step][]string{}}
	for _, s := range inner.Plan().Steps {
		for _, work := range []string{"up", "up tile", "down", "attend"} {
			if names := c.offers[work]; names != nil && strings.HasPrefix(s.Name, strings.Fields(work)[0]) {
				p.chosen[s] = append(p.chosen[s], names[pick(s, work, names)])
			}
		}
		if c.shares && strings.HasPrefix(s.Name, "up") {
			s.Shares = 1
		}
		if p.has(s, "broken") {
			return nil, fmt.Errorf("node %s: it does not compile", s.Name)
		} else if p.has(s, "greedy") {
			return nil, ir.ErrOutOfMemory
		}
	}
	c.open++
	return p, nil
}

type program struct {
	ir.Program
	card   *card
	chosen map[*ir.Step][]string
}

func (p *program) has(s *ir.Step, fault string) bool {
	return slices.ContainsFunc(p.chosen[s], func(name string) bool { return strings.HasSuffix(name, " "+fault) })
}

func (p *program) Close() error {
	p.card.open--
	return nil
}

func (p *program) Run(ctx context.Context, call *ir.Call) error {
	if call.Timing != nil {
		return errors.Join(ctx.Err(), p.time(call.Timing))
	}
	watched := *call
	var before *ir.Step
	watched.Watch = func(s *ir.Step, probe ir.Probe) error {
		result, err := probe.Read(s.Output)
		if err != nil {
			return err
		}
		const inside = 6*width + 40 // in none of the fixed patches
		switch values := codec.View[float32](result.Data); {
		case p.has(s, "corner"), p.has(before, "follower"):
			values[len(values)-1] += 0.01
		case p.has(s, "inside"):
			values[inside] += 0.01
		case p.has(s, "nan"):
			values[inside] = float32(math.NaN())
		}
		if before, err = s, probe.Write(s.Output, result); err != nil || call.Watch == nil {
			return err
		}
		return call.Watch(s, probe)
	}
	return p.Program.Run(ctx, &watched)
}

func (p *program) time(timing *ir.Timing) error {
	factor := 1.0
	if p.card.runs++; p.card.clock != nil {
		factor = p.card.clock(p.card.runs)
	}
	*timing = ir.Timing{}
	for _, s := range p.Plan().Steps {
		span := ir.Span{Start: timing.Total, End: timing.Total}
		for _, name := range p.chosen[s] {
			micros, _ := strconv.ParseFloat(strings.Fields(name)[0], 64)
			span.End += time.Duration(micros * factor * 1e3)
		}
		if timing.Steps, timing.Total = append(timing.Steps, span), span.End; p.has(s, "hangs") {
			return ir.ErrDeviceLost
		}
	}
	return nil
}
