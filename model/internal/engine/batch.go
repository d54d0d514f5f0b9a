package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/sample"
	"github.com/vkquant/vkquant/tensor"
)

// The names of the graph's outputs: the logits of the chosen rows, their ArgMax, and their Sample.
const (
	Logits  = "head"
	Best    = "best"
	Sampled = "sampled"
)

// minTable is the shortest page table that a step is given, so that short sequences share one program.
const minTable = 16

// ErrNaN means that a row of results held a NaN.
var ErrNaN = errors.New("the model gave NaN logits: a value overflowed in this scheme, or a weight is damaged (a quantizing scheme would name it)")

// Inputs are what a step takes: a flat batch of tokens, from any sequences.
type Inputs struct {
	// For each token: its id, its position in its sequence, the row of the pools that takes its key and value,
	// the entry of Pages at which its sequence starts, and how many positions it sees.
	IDs, Positions, Slots, Firsts, Lengths *ir.Node
	// Pages lists the pages of each sequence in turn.
	Pages *ir.Node
	// Rows lists the tokens that need logits.
	Rows *ir.Node
}

// Declare adds a step's inputs to a graph.
func Declare(b *ir.Builder) Inputs {
	input := func(name, symbol string) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: symbol}}}})
	}
	return Inputs{
		IDs: input("ids", "tokens"), Positions: input("positions", "tokens"), Slots: input("slots", "tokens"),
		Firsts: input("firsts", "tokens"), Lengths: input("lengths", "tokens"),
		Pages: input("pages", "pages"), Rows: input("rows", "rows"),
	}
}

// DeclareChoices adds the outputs Best and Sampled, and the inputs that only the second needs.
func DeclareChoices(b *ir.Builder, logits *ir.Node, vocabulary int) []*ir.Node {
	input := func(name string, words int) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: "rows"}, {Size: words}}}})
	}
	return []*ir.Node{
		b.Add(Best, ir.ArgMax{}, logits),
		b.Add(Sampled, ir.Sample{}, logits, input("draws", ir.DrawWords), input("seen", ir.SeenWords(vocabulary))),
	}
}

// wanted is what a step must give.
type wanted struct {
	rows    int             // how many of its last tokens need a choice
	logits  bool            // whether their logits leave the device too
	sampler *sample.Sampler // for one row, if the choice is not the likeliest token
}

// batch holds the values of a step's inputs and outputs. Its memory is reused from step to step.
type batch struct {
	ids, positions, slots, firsts, lengths, pages, rows []int32

	draw ir.Draw

	logits, chosen  tensor.Tensor
	inputs, outputs map[string]*tensor.Tensor
}

func (b *batch) reset() {
	for _, list := range []*[]int32{&b.ids, &b.positions, &b.slots, &b.firsts, &b.lengths, &b.pages, &b.rows} {
		*list = (*list)[:0]
	}
}

// add appends the next tokens of a sequence, of which the last scored need logits.
func (b *batch) add(s *Sequence, tokens []int, scored int) {
	var shift int32
	if s.long {
		shift = int32(s.engine.config.ShortLimit)
	}
	for i, id := range tokens {
		if i >= len(tokens)-scored {
			b.rows = append(b.rows, int32(len(b.ids)))
		}
		position := int32(len(s.tokens) + i)
		b.ids = append(b.ids, int32(id))
		b.positions = append(b.positions, shift+position)
		b.slots = append(b.slots, s.pages[position/ir.PageSize]*ir.PageSize+position%ir.PageSize)
		b.firsts = append(b.firsts, int32(len(b.pages)))
		b.lengths = append(b.lengths, position+1)
	}
	// Pages not yet written are listed too, so that all chunks of a prompt run one program.
	b.pages = append(b.pages, s.pages...)
}

func (b *batch) bindInputs() {
	if b.inputs == nil {
		b.inputs, b.outputs = map[string]*tensor.Tensor{}, map[string]*tensor.Tensor{}
	}
	for len(b.pages) < minTable {
		b.pages = append(b.pages, 0)
	}
	b.bind("ids", b.ids)
	b.bind("positions", b.positions)
	b.bind("slots", b.slots)
	b.bind("firsts", b.firsts)
	b.bind("lengths", b.lengths)
	b.bind("pages", b.pages)
	b.bind("rows", b.rows)
}

// run computes the batch, or starts to if ctx has a queue. The sampler moves on only if that succeeds.
func (b *batch) run(ctx context.Context, session Session, want wanted) error {
	b.bindInputs()
	clear(b.outputs)
	// With rows, the choices are left as they are: a started run may yet fill them in.
	if b.logits.Data = b.logits.Data[:0]; want.rows == 0 {
		b.chosen.Data = b.chosen.Data[:0]
	}
	choice := Best
	if want.sampler != nil {
		choice, b.draw = Sampled, want.sampler.Draw()
		b.draw.Last = b.ids[len(b.ids)-1]
		b.bindRow("draws", b.draw.Words())
		b.bindRow("seen", want.sampler.Seen())
	} else {
		delete(b.inputs, "draws")
		delete(b.inputs, "seen")
	}
	if want.rows > 0 {
		b.outputs[choice] = &b.chosen
	}
	if want.logits {
		b.outputs[Logits] = &b.logits
	}
	err := session.RunInto(ctx, b.inputs, b.outputs)
	if err == nil && want.sampler != nil {
		want.sampler.Advance()
	}
	return err
}

// check looks at the choices of a run that has ended.
func (b *batch) check() error {
	if slices.Contains(codec.View[int32](b.chosen.Data), -1) {
		return ErrNaN
	}
	return nil
}

func (b *batch) choice() int { return int(codec.View[int32](b.chosen.Data)[0]) }

func (b *batch) bind(name string, values []int32) {
	t := b.inputs[name]
	if t == nil {
		t = tensor.FromInt32(nil)
		b.inputs[name] = t
	}
	t.Shape, t.Data = append(t.Shape[:0], len(values)), codec.Bytes(values)
}

func (b *batch) bindRow(name string, values []int32) {
	b.bind(name, values)
	t := b.inputs[name]
	t.Shape = append(t.Shape[:0], 1, len(values))
}
