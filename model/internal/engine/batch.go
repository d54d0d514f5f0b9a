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

// The names of the graph's outputs: the logits of the chosen rows, their ArgMax, their Sample, and that of their sum
// with the samplers' adjustments.
const (
	Logits   = "head"
	Best     = "best"
	Sampled  = "sampled"
	Adjusted = "adjusted"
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

// DeclareChoices adds the outputs Best, Sampled and Adjusted, and the inputs that only the last two need.
func DeclareChoices(b *ir.Builder, logits *ir.Node, vocabulary int) []*ir.Node {
	input := func(name string, format tensor.Format, width int) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: format, Shape: []ir.Dim{{Symbol: "rows"}, {Size: width}}}})
	}
	best := b.Add(Best, ir.ArgMax{}, logits)
	draws, seen := input("draws", ir.Index, ir.DrawWords), input("seen", ir.Index, ir.SeenWords(vocabulary))
	sampled := b.Add(Sampled, ir.Sample{}, logits, draws, seen)
	sum := b.Add(Adjusted+".logits", ir.Add{}, logits, input("adjustments", ir.Float, vocabulary))
	return []*ir.Node{best, sampled, b.Add(Adjusted, ir.Sample{}, sum, draws, seen)}
}

// batch holds the values of a step's inputs and outputs. Its memory is reused from step to step.
type batch struct {
	ids, positions, slots, firsts, lengths, pages, rows []int32
	// table is the least length of pages.
	table int

	samplers    []*sample.Sampler // for each row, or nil where the choice is the likeliest token
	draws, seen []int32
	adjustments []float32
	wantLogits  bool

	logits, chosen  tensor.Tensor
	inputs, outputs map[string]*tensor.Tensor
}

// reset begins a step. A run of shared steps keeps its longest table, so that comings and goings need fewer programs.
func (b *batch) reset(shared bool) {
	if b.table = minTable; shared {
		b.table = max(len(b.pages), minTable)
	}
	for _, list := range []*[]int32{&b.ids, &b.positions, &b.slots, &b.firsts, &b.lengths, &b.pages, &b.rows} {
		*list = (*list)[:0]
	}
	clear(b.samplers)
	b.samplers, b.wantLogits = b.samplers[:0], false
}

// add appends the tokens of a sequence from a position on.
func (b *batch) add(s *Sequence, from int, tokens []int) {
	var shift int32
	if s.long {
		shift = int32(s.engine.config.ShortLimit)
	}
	for i, id := range tokens {
		position := int32(from + i)
		b.ids = append(b.ids, int32(id))
		b.positions = append(b.positions, shift+position)
		b.slots = append(b.slots, s.pages[position/ir.PageSize]*ir.PageSize+position%ir.PageSize)
		b.firsts = append(b.firsts, int32(len(b.pages)))
		b.lengths = append(b.lengths, position+1)
	}
	// Pages not yet written are listed too, so that all chunks of a prompt run one program.
	b.pages = append(b.pages, s.pages...)
}

// choose asks for a choice after each of the last count tokens, and says whether logits must leave the device too.
func (b *batch) choose(count int, sampler *sample.Sampler, logits bool) {
	for token := len(b.ids) - count; token < len(b.ids); token++ {
		b.rows, b.samplers = append(b.rows, int32(token)), append(b.samplers, sampler)
	}
	b.wantLogits = b.wantLogits || logits
}

func (b *batch) bindInputs() {
	if b.inputs == nil {
		b.inputs, b.outputs = map[string]*tensor.Tensor{}, map[string]*tensor.Tensor{}
	}
	for len(b.pages) < b.table {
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

// bindSamplers binds what the rows' choices need, and returns the cheapest output that serves them all.
func (b *batch) bindSamplers() (output string) {
	vocabulary, adjusts := 0, false
	for _, s := range b.samplers {
		if s != nil {
			vocabulary, adjusts = s.Vocabulary(), adjusts || s.Adjusts()
		}
	}
	if !adjusts {
		delete(b.inputs, "adjustments")
	}
	if vocabulary == 0 {
		delete(b.inputs, "draws")
		delete(b.inputs, "seen")
		return Best
	}
	rows, words := len(b.rows), ir.SeenWords(vocabulary)
	b.draws, b.seen = b.draws[:0], zeros(b.seen, rows*words)
	for r, s := range b.samplers {
		draw := ir.NewDraw(1, 0, 0, 1, 0)
		if s != nil {
			draw = s.Draw()
			copy(b.seen[r*words:], s.Seen())
		}
		draw.Last = b.ids[b.rows[r]]
		b.draws = append(b.draws, draw.Words()...)
	}
	b.set("draws", ir.Index, codec.Bytes(b.draws), rows, ir.DrawWords)
	if b.set("seen", ir.Index, codec.Bytes(b.seen), rows, words); !adjusts {
		return Sampled
	}
	b.adjustments = zeros(b.adjustments, rows*vocabulary)
	for r, s := range b.samplers {
		if s != nil {
			s.Adjust(b.adjustments[r*vocabulary:])
		}
	}
	b.set("adjustments", ir.Float, codec.Bytes(b.adjustments), rows, vocabulary)
	return Adjusted
}

func zeros[T any](old []T, count int) []T {
	list := slices.Grow(old[:0], count)[:count]
	clear(list)
	return list
}

// run computes the batch, or starts to if ctx has a queue. The samplers move on only if that succeeds.
func (b *batch) run(ctx context.Context, session Session) error {
	b.bindInputs()
	clear(b.outputs)
	// With rows, the choices are left as they are: a started run may yet fill them in.
	if output := b.bindSamplers(); len(b.rows) > 0 {
		b.outputs[output] = &b.chosen
	} else {
		b.chosen.Data = b.chosen.Data[:0]
	}
	if b.logits.Data = b.logits.Data[:0]; b.wantLogits {
		b.outputs[Logits] = &b.logits
	}
	err := session.RunInto(ctx, b.inputs, b.outputs)
	for _, s := range b.samplers {
		if err == nil && s != nil {
			s.Advance()
		}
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

func (b *batch) choice(row int) int { return int(codec.View[int32](b.chosen.Data)[row]) }

func (b *batch) logitsOf(row int) []float32 {
	width := b.logits.Shape[1]
	return codec.View[float32](b.logits.Data)[row*width:][:width]
}

func (b *batch) bind(name string, values []int32) {
	b.set(name, ir.Index, codec.Bytes(values), len(values))
}

func (b *batch) set(name string, format tensor.Format, data []byte, shape ...int) {
	t := b.inputs[name]
	if t == nil {
		t = &tensor.Tensor{Format: format}
		b.inputs[name] = t
	}
	t.Shape, t.Data = append(t.Shape[:0], shape...), data
}
