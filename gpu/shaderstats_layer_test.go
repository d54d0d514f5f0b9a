//go:build !novulkan && linux && (amd64 || arm64)

package gpu

import (
	"cmp"
	"errors"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// The sizes of Llama-3-8B.
const (
	llamaVocab, llamaHidden, llamaInner      = 128256, 4096, 14336
	llamaHeads, llamaKVHeads, llamaHeadWidth = 32, 8, 128
	llamaContext                             = 8192
)

// llamaScheme is a way to load the model: a scheme, and the type of the GGUF file that it comes from, if any.
type llamaScheme struct {
	name, scheme string
	file         gguf.Type
}

// outlined is a tensor that has a type and no values.
type outlined struct {
	format tensor.Format
	shape  []int
}

func (o outlined) Describe() (tensor.Format, []int) { return o.format, o.shape }

func (outlined) ReadRows(_, _ int) (*tensor.Tensor, error) {
	return nil, errors.New("there are no values")
}

// llamaLayer is the graph that package model builds for Llama-3-8B, with one layer.
func llamaLayer(t *testing.T, d *device, s llamaScheme) *ir.Graph {
	t.Helper()
	scheme, err := quant.ParseScheme(s.scheme)
	check(t, err)
	stored := tensor.Format{Code: tensor.BF16}
	if s.file != 0 {
		stored, err = s.file.Format()
		check(t, err)
	}
	resolved := scheme.Resolve(stored, d.Info().ActivationGroup)

	var b ir.Builder
	input := func(name, symbol string, more ...ir.Dim) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: append([]ir.Dim{{Symbol: symbol}}, more...)}})
	}
	param := func(name string, f tensor.Format, shape ...int) *ir.Node {
		return b.Add(name, ir.Param{Source: outlined{f, shape}})
	}
	norm := func(name string, x *ir.Node) *ir.Node {
		return b.Add(name, ir.RMSNorm{Epsilon: 1e-5}, x, param(name+".weight", ir.Float, llamaHidden))
	}
	quantized := map[*ir.Node]*ir.Node{}
	linear := func(name string, x *ir.Node, outputs, inputs int) *ir.Node {
		format := scheme.WeightFormat(stored)
		w := param(name+".weight", format, outputs, inputs)
		if f, ok := resolved.ActivationFormat(format); ok && x != nil && quantized[x] == nil {
			quantized[x] = b.Add(x.Name+".quantized", ir.Quantize{Format: f}, x)
		}
		return b.Add(name, ir.Linear{}, cmp.Or(quantized[x], x), w)
	}
	ids, positions, slots := input("ids", "tokens"), input("positions", "tokens"), input("slots", "tokens")
	firsts, lengths, pages, rows := input("firsts", "tokens"), input("lengths", "tokens"), input("pages", "pages"), input("rows", "rows")

	const kvWidth = llamaKVHeads * llamaHeadWidth
	x := b.Add("embed", ir.Embedding{}, param("embed.table", scheme.EmbeddingFormat(stored), llamaVocab, llamaHidden), ids)
	angles := b.Add("rope", ir.Embedding{}, param("rope.table", ir.Float, llamaContext, llamaHeadWidth), positions)
	h := norm("attn.norm", x)
	q, k, v := linear("q", h, llamaHidden, llamaHidden), linear("k", h, kvWidth, llamaHidden), linear("v", h, kvWidth, llamaHidden)
	q, k = b.Add("q_rope", ir.RoPE{}, q, angles), b.Add("k_rope", ir.RoPE{}, k, angles)
	pool := ir.State{Code: resolved.CacheType(), Cols: kvWidth}
	k = b.Add("k_store", ir.Store{}, b.Add("k_cache", pool), k, slots)
	v = b.Add("v_store", ir.Store{}, b.Add("v_cache", pool), v, slots)
	attention := ir.Attention{Heads: llamaHeads, KVHeads: llamaKVHeads, HeadDim: llamaHeadWidth, Scale: 0.088}
	h = linear("out", b.Add("context", attention, q, k, v, pages, firsts, lengths), llamaHidden, llamaHidden)
	x = b.Add("attn.residual", ir.Add{}, x, h)

	h = norm("mlp.norm", x)
	gate, up := linear("gate", h, llamaInner, llamaHidden), linear("up", h, llamaInner, llamaHidden)
	h = b.Add("product", ir.Mul{}, b.Add("activation", ir.Activate{Function: ir.SiLU}, gate), up)
	x = b.Add("mlp.residual", ir.Add{}, x, linear("down", h, llamaHidden, llamaInner))

	logits := linear("head", norm("norm", b.Add("scored", ir.Gather{}, x, rows)), llamaVocab, llamaHidden)
	draws, seen := input("draws", "rows", ir.Dim{Size: ir.DrawWords}), input("seen", "rows", ir.Dim{Size: ir.SeenWords(llamaVocab)})
	g, err := b.Finish(b.Add("best", ir.ArgMax{}, logits), b.Add("sampled", ir.Sample{}, logits, draws, seen))
	check(t, err)
	return g
}

// compileUnfilled compiles a graph against buffers that hold nothing, since RADV without a card cannot copy.
func compileUnfilled(t *testing.T, d *device, g *ir.Graph, tokens, rows, context int) *program {
	t.Helper()
	buffers := map[*ir.Node]*buffer{}
	bind := func(n *ir.Node, use ir.Use) (ir.Buffer, error) {
		if b := buffers[n]; b != nil {
			return b, nil
		}
		shape := []int{context, n.Type.Width().Size}
		if p, ok := n.Op.(ir.Param); ok {
			_, shape = p.Source.Describe()
		}
		layout, err := n.Type.Format.Layout(shape...)
		if err != nil {
			return nil, err
		}
		s := &shard{planes: d.planesOf(n.Type.Format, layout, use), peak: 1}
		s.memory, err = d.NewBuffer(s.bytes, driver.Local)
		buffers[n] = &buffer{device: d, shards: []*shard{s}}
		return buffers[n], err
	}
	p, err := d.Compile(g, ir.CompileOptions{Bind: bind, Sizes: map[string]int{"tokens": tokens, "rows": rows, "pages": max(context/ir.PageSize, 16)}})
	check(t, err)
	t.Cleanup(func() {
		check(t, p.Close())
		for _, b := range buffers {
			check(t, b.Close())
		}
	})
	return p.(*program)
}
