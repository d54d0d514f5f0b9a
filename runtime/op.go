package runtime

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/random"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// The kinds of Op.
const (
	opLinear    = "linear"
	opMatMul    = "matmul"
	opEmbedding = "embedding"
)

// Op is one of the three core kernels at some shape, on seeded random data.
type Op struct {
	// Kind is "linear", "matmul" (float8 on both sides) or "embedding".
	Kind string `json:"op"`
	// M counts tokens. The weights or the table have N rows of K.
	M int `json:"m"`
	N int `json:"n"`
	K int `json:"k"`
	// Scheme is how to quantize. The default is int4, but e4m3 for matmul, where act=auto means the weights' type.
	Scheme string `json:"scheme"`
}

// ParseOp reads text such as "op:linear,m=1,n=4096,k=4096". Those are also the sizes that it gives if they are left out.
func ParseOp(text string) (Op, error) {
	parts := strings.Split(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "op:"), ",")
	op := Op{Kind: strings.TrimSpace(parts[0]), M: 1, N: 4096, K: 4096}
	sizes := map[string]*int{"m": &op.M, "n": &op.N, "k": &op.K}
	for _, part := range parts[1:] {
		key, value, _ := strings.Cut(part, "=")
		key = strings.TrimSpace(key)
		n, err := strconv.Atoi(strings.TrimSpace(value))
		if strings.TrimSpace(part) == "" {
			continue
		}
		if sizes[key] == nil || err != nil {
			return Op{}, fmt.Errorf("%s: %q is not a size; give each of m, n and k at most once, as in op:linear,m=1,n=4096,k=4096", text, part)
		}
		*sizes[key], sizes[key] = n, nil
	}
	return op, op.check()
}

func (op Op) text() string { return fmt.Sprintf("op:%s,m=%d,n=%d,k=%d", op.Kind, op.M, op.N, op.K) }

func (op Op) check() error {
	const most = 1 << 24
	if op.Kind != opLinear && op.Kind != opMatMul && op.Kind != opEmbedding {
		return fmt.Errorf("there is no op %q: use op:linear, op:matmul or op:embedding", op.Kind)
	}
	if min(op.M, op.N, op.K) < 1 || max(op.M, op.N, op.K) > most {
		return fmt.Errorf("%v: m, n and k must each be from 1 to %d", op.text(), most)
	}
	return nil
}

// kernel is an Op whose scheme is resolved for a device.
type kernel struct {
	Op
	stored, weights tensor.Source
	x               tensor.Format // what the input is quantized to, if anything
	weightBytes     int64
}

func newKernel(op Op, device Info) (*kernel, error) {
	if err := op.check(); err != nil {
		return nil, err
	}
	if op.Scheme == "" {
		op.Scheme = cmp.Or(map[string]string{opMatMul: "e4m3"}[op.Kind], "int4")
	}
	scheme, err := quant.ParseScheme(op.Scheme)
	if err != nil {
		return nil, err
	}
	if text := scheme.String(); strings.Contains(text, "embed=") || strings.Contains(text, "kv=") {
		return nil, fmt.Errorf("%s has only the one matrix, so %s must not have embed= or kv=", op.text(), op.Scheme)
	}
	k := &kernel{Op: op, stored: random.NewNormal().Source(1, op.N, op.K)}
	stored, _ := k.stored.Describe()
	format := scheme.WeightFormat(stored)
	if op.Kind == opMatMul && format.Code.IsFloat8() && !strings.Contains(scheme.String(), "act=") {
		if scheme, err = quant.ParseScheme(fmt.Sprintf("%v,act=%v", scheme, format.Code)); err != nil {
			return nil, err
		}
	}
	scheme, k.Scheme = scheme.Resolve(stored, device.ActivationGroup), format.String()
	if x, ok := scheme.ActivationFormat(format); ok && op.Kind != opEmbedding {
		if k.x, k.Scheme = x, fmt.Sprintf("%v,act=%v", format, x.Code); x.Block.Cols > 0 {
			k.Scheme += fmt.Sprint(",act-group=", x.Block.Cols)
		}
	} else if op.Kind != opEmbedding {
		k.Scheme += ",act=none"
	}
	if op.Kind == opMatMul && (!format.Code.IsFloat8() || !k.x.Code.IsFloat8()) {
		return nil, fmt.Errorf("op:matmul takes e4m3 or e5m2 on both sides, not %s: use op:linear", op.Scheme)
	}
	l, err := format.Layout(op.N, op.K)
	if err != nil {
		return nil, err
	}
	k.weightBytes = int64(l.Bytes())
	k.weights, err = quant.Lazy(k.stored, format, quant.MinMax)
	return k, err
}

// valueBytes returns the size of the input and the result together.
func (k *kernel) valueBytes() int64 {
	if k.Kind == opEmbedding {
		return 4 * int64(k.M) * int64(k.K+1)
	}
	return 4 * int64(k.M) * int64(k.N+k.K)
}

// fits refuses a shape that would exhaust memory. The host and the device each hold the values a few times over.
func (k *kernel) fits(device Info, host int64) error {
	for name, free := range map[string]int64{device.ID: device.Memory, "the host": host} {
		if need := k.weightBytes + 8*k.valueBytes(); free > 0 && need > free {
			return fmt.Errorf("%w: %v needs about %.1f GB, but %s has %.1f GB free", ErrOutOfMemory, k.text(), float64(need)/1e9, name, float64(free)/1e9)
		}
	}
	return nil
}

// add adds the kernel's nodes, with names that end in suffix, and returns its result. Its input is "x" + suffix.
func (k *kernel) add(b *ir.Builder, suffix string, weights *ir.Node, quantized bool) *ir.Node {
	tokens := ir.Dim{Symbol: "m"}
	if k.Kind == opEmbedding {
		return b.Add(k.Kind+suffix, ir.Embedding{}, weights, b.Add("x"+suffix, ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{tokens}}}))
	}
	x := b.Add("x"+suffix, ir.Input{Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{tokens, {Size: k.K}}}})
	if quantized && k.x.Quantized() {
		x = b.Add("x"+suffix+".quantized", ir.Quantize{Format: k.x}, x)
	}
	return b.Add(k.Kind+suffix, ir.Linear{}, x, weights)
}

func (k *kernel) input(rng *rand.Rand) *tensor.Tensor {
	if k.Kind == opEmbedding {
		ids := make([]int32, k.M)
		for i := range ids {
			ids[i] = rng.Int32N(int32(k.N))
		}
		return tensor.FromInt32(ids)
	}
	x := make([]float32, k.M*k.K)
	for i := range x {
		x[i] = float32(rng.NormFloat64())
	}
	return tensor.FromFloat32(x, k.M, k.K)
}

// OpCase returns an op as a case, with act=auto resolved for the device.
func (d *Device) OpCase(op Op) (*Case, error) {
	info := d.Info()
	k, err := newKernel(op, info)
	if err == nil {
		err = k.fits(info, hostmem.Available())
	}
	if err != nil {
		return nil, err
	}
	var b, plain ir.Builder
	g, err := b.Finish(k.add(&b, "", b.Add("weight", ir.Param{Source: k.weights}), true))
	if err != nil {
		return nil, err
	}
	unquantized, err := plain.Finish(k.add(&plain, "", plain.Add("weight", ir.Param{Source: k.stored}), false))
	return &Case{
		Graph: seal(g), Unquantized: seal(unquantized), Scheme: k.Scheme, Note: k.text() + " as " + k.Scheme,
		Inputs: map[string]*tensor.Tensor{"x": k.input(rand.New(rand.NewPCG(2, 0)))},
	}, err
}
