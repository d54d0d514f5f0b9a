// Package testnets holds small seeded networks for tests.
//
// Each function adds a network to a builder and returns its logits, so that a test may add a loss before it builds.
// A layer's parameters are NAME.weight and NAME.bias. Their values follow from their names, through [Seeded].
package testnets

import (
	"fmt"
	"hash/crc32"
	"math"
	"strings"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// Weights gives the parameter of a name and shape. Nil stands for [Seeded].
type Weights func(name string, shape ...int) tensor.Source

// Seeded gives f32 values that keep activations near 1: oracle.Seeded, with the CRC-32 of the name as its seed,
// times a power of two near 1/√inputs. A vector is scaled by 1/8, and lies about 1 if it is a norm's weight or a variance.
func Seeded(name string, shape ...int) *tensor.Tensor {
	inputs := 1
	for _, n := range shape[1:] {
		inputs *= n
	}
	if len(shape) == 1 {
		inputs = 64
	}
	t := oracle.Seeded(uint64(crc32.ChecksumIEEE([]byte(name))), float32(math.Ldexp(1, -int(math.Log2(float64(inputs))/2))), shape...)
	if len(shape) == 1 && (strings.HasSuffix(name, ".weight") || strings.HasSuffix(name, ".variance")) {
		for i := range oracle.Floats(t) {
			oracle.Floats(t)[i]++
		}
	}
	return t
}

// layers adds nodes with their parameters, in a scope.
type layers struct {
	*graph.Builder
	weights Weights
	prefix  string
}

func (l layers) scope(name string) layers {
	return layers{l.Scope(name), l.weights, l.prefix + name + "."}
}

func (l layers) param(name string, shape ...int) graph.Value {
	if l.weights == nil {
		return l.Param(name, Seeded(l.prefix+name, shape...))
	}
	return l.Param(name, l.weights(l.prefix+name, shape...))
}

func (l layers) linear(name string, x graph.Value, inputs, outputs int) graph.Value {
	return l.Linear(name, x, l.param(name+".weight", outputs, inputs), l.param(name+".bias", outputs))
}

func (l layers) norm(name string, x graph.Value, width int) graph.Value {
	return l.LayerNorm(name, x, l.param(name+".weight", width), l.param(name+".bias", width), 1e-5)
}

// MLP takes x [batch, widths[0]] through the linear layers fc1, fc2, …, with relu1, … between them. The last is named logits.
func MLP(b *graph.Builder, weights Weights, widths ...int) graph.Value {
	l, last := layers{Builder: b, weights: weights}, len(widths)-1
	x := l.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(widths[0]))
	for i := 1; i < last; i++ {
		x = l.ReLU(fmt.Sprint("relu", i), l.linear(fmt.Sprint("fc", i), x, widths[i-1], widths[i]))
	}
	return l.linear("logits", x, widths[last-1], widths[last])
}

// Classes is the width of ConvNet's logits.
const Classes = 10

// ConvNet takes x [batch, 3, height, width], of 4×4 or more, to logits [batch, Classes].
// It has a batch norm, max pooling, a dilated conv in groups, a residual sum and a strided conv.
func ConvNet(b *graph.Builder, weights Weights) graph.Value {
	l := layers{Builder: b, weights: weights}
	x := l.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(3), graph.Symbol("height"), graph.Symbol("width"))
	x = l.Conv("conv1", x, l.param("conv1.weight", 8, 3, 3, 3), graph.Value{}, graph.ConvOptions{Padding: []int{1}})
	x = l.BatchNorm("norm", x, l.param("norm.weight", 8), l.param("norm.bias", 8), l.param("norm.mean", 8), l.param("norm.variance", 8), 1e-5)
	x = l.MaxPool("pool", l.ReLU("relu1", x), graph.PoolOptions{Size: []int{2}})
	y := l.Conv("conv2", x, l.param("conv2.weight", 8, 4, 3, 3), l.param("conv2.bias", 8), graph.ConvOptions{Padding: []int{2}, Dilation: []int{2}, Groups: 2})
	x = l.Add("sum", x, l.ReLU("relu2", y))
	x = l.Conv("conv3", x, l.param("conv3.weight", 16, 8, 3, 3), l.param("conv3.bias", 16), graph.ConvOptions{Stride: []int{2}, Padding: []int{1}})
	return l.linear("logits", l.Mean("mean", l.ReLU("relu3", x), 2, 3), 16, Classes)
}

// The sizes of GPT.
const (
	Vocabulary = 48
	Context    = 16
	Width      = 32
	Heads      = 4
	Blocks     = 2
)

// GPTLogits names GPT's result, [batch, length, Vocabulary].
const GPTLogits = "skip_quant.logits"

// GPT is a causal transformer whose head is tied to its token table, wte.weight, and lies in the scope skip_quant.
// It takes tokens, positions and mask, all Int32 [batch, length]. The mask is 0 for padding.
// Each of blocks.0, blocks.1, … has the linear layers q, k, v, out, up and down.
func GPT(b *graph.Builder, weights Weights) graph.Value {
	l, batch, length := layers{Builder: b, weights: weights}, graph.Symbol("batch"), graph.Symbol("length")
	tokens, positions := l.Input("tokens", tensor.Int32, batch, length), l.Input("positions", tensor.Int32, batch, length)
	mask := l.Reshape("keys", l.Input("mask", tensor.Int32, batch, length), batch, graph.Size(1), graph.Size(1), length)
	table := l.param("wte.weight", Vocabulary, Width)
	x := l.Add("embedded", l.Embedding("wte", table, tokens), l.Embedding("wpe", l.param("wpe.weight", Context, Width), positions))
	for i := range Blocks {
		l := l.scope(fmt.Sprint("blocks.", i))
		h := l.norm("norm1", x, Width)
		q, k, v := l.linear("q", h, Width, Width), l.linear("k", h, Width, Width), l.linear("v", h, Width, Width)
		h = l.Attention("attention", q, k, v, mask, graph.AttentionOptions{Heads: Heads, Causal: true})
		x = l.Add("sum1", x, l.linear("out", h, Width, Width))
		h = l.GELUTanh("gelu", l.linear("up", l.norm("norm2", x, Width), Width, 2*Width))
		x = l.Add("sum2", x, l.linear("down", h, 2*Width, Width))
	}
	return l.Scope("skip_quant").Linear("logits", l.norm("norm", x, Width), table, graph.Value{})
}

// GPTInputs returns GPT's inputs, and as labels the token that follows each. Row r counts up in steps of 5 from
// seed + 7r, and its last r tokens, but never its first, are padding, whose label is −1.
func GPTInputs(seed, batch, length int) (inputs map[string]*tensor.Tensor, labels *tensor.Tensor) {
	var tokens, positions, mask, next []int32
	for row := range batch {
		for at := range length {
			token := int32(seed+7*row+5*at) % Vocabulary
			tokens, positions = append(tokens, token), append(positions, int32(at))
			if at < max(length-row, 1) {
				mask, next = append(mask, 1), append(next, (token+5)%Vocabulary)
			} else {
				mask, next = append(mask, 0), append(next, -1)
			}
		}
	}
	matrix := func(values []int32) *tensor.Tensor { return tensor.FromInt32(values, batch, length) }
	return map[string]*tensor.Tensor{"tokens": matrix(tokens), "positions": matrix(positions), "mask": matrix(mask)}, matrix(next)
}
