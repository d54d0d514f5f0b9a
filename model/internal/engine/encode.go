package engine

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Hidden names an encoder's only output: the last layer's values for the chosen rows.
const Hidden = "last_hidden_state"

// ErrEncoder means that an encoder was asked to do a language model's work.
var ErrEncoder = errors.New("the model is an encoder, which turns a text into a vector and predicts no tokens: use embed")

// DeclareTypes adds the input that an encoder has beside those of Declare: the type of each token.
func DeclareTypes(b *ir.Builder) *ir.Node {
	return b.Add("types", ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: "tokens"}}}})
}

// Encode runs an encoder over tokens, in one step in which each sees all, and returns a row for each.
// Types may be nil for all 0.
func (e *Engine) Encode(ctx context.Context, tokens, types []int) ([]float32, error) {
	s := e.Start(len(tokens))
	defer s.Close()
	if err := s.Reserve(ctx, len(tokens)); err != nil {
		return nil, err
	}
	b, kinds := &s.batch, make([]int32, len(tokens))
	b.reset(false)
	b.add(s, 0, tokens)
	b.choose(len(tokens), nil, false)
	for i := range b.lengths {
		b.lengths[i] = int32(len(tokens))
	}
	for i, kind := range types {
		kinds[i] = int32(kind)
	}
	b.bindInputs()
	b.bind("types", kinds)

	e.lock()
	defer e.unlock()
	var hidden tensor.Tensor
	if err := e.session.RunInto(ctx, b.inputs, map[string]*tensor.Tensor{Hidden: &hidden}); err != nil {
		return nil, e.noteLoss(err)
	}
	values := codec.View[float32](hidden.Data)
	if slices.ContainsFunc(values, func(v float32) bool { return math.IsNaN(float64(v)) }) {
		return nil, ErrNaN
	}
	return values, nil
}
