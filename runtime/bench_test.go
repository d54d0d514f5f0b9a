package runtime

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/slab"
)

func TestParseOp(t *testing.T) {
	for text, want := range map[string]Op{
		"op:linear":                     {Kind: "linear", M: 1, N: 4096, K: 4096},
		"OP:MatMul, K = 010, m=8, n=3,": {Kind: "matmul", M: 8, N: 3, K: 10},
	} {
		if got := oracle.Must(ParseOp(" " + text + " "))(t); got != want {
			t.Errorf("%q is %v", text, got)
		}
	}
	for text, want := range map[string]string{
		"op:conv": `"conv"`, "op:": "op:linear", "op:linear,m=0": "from 1", "op:linear,m=1,m=2": "once", "op:linear,q=1": `"q=1"`,
		"op:linear,n=4k": `"n=4k"`, "op:linear,k=99999999999": "from 1",
	} {
		oracle.Refused(t, second(ParseOp(text)), want)
	}
}

func TestOpsCompareAndBench(t *testing.T) {
	ops := []Op{
		{"linear", 1, 200, 96, ""}, {"linear", 17, 200, 96, ""}, {"linear", 17, 130, 64, "int8,act=int8"},
		{"matmul", 9, 300, 160, "e5m2,block=128"}, {"embedding", 5, 70, 33, "int3"},
	}
	for _, name := range []string{"cpu", "gpu"} {
		d := measured(t, name)
		b := oracle.Must(d.Bench(t.Context(), ops, BenchOptions{Repeats: 1}))(t)
		for i, k := range b.Kernels {
			flops := map[bool]int{true: 2 * k.M * k.N * k.K}[k.Kind != "embedding"]
			if !b.OK || k.ScaledFrom != nil || k.M != ops[i].M || k.Flops != int64(flops) || k.Bytes <= 0 || k.Seconds <= 0 || k.CeilingShare == nil {
				t.Errorf("%s gave %+v", name, k)
			}
			result := oracle.Must(d.Compare(t.Context(), oracle.Must(d.OpCase(ops[i]))(t), CompareOptions{}))(t)
			if blames(t, result); node(t, result, k.Kind).Kernel != k.Kernel || *node(t, result, k.Kind).QuantizationSQNR > 50 {
				t.Errorf("%s timed %s, and compared %+v", name, k.Kernel, node(t, result, k.Kind))
			}
		}
		if got := b.Kernels[3]; got.Scheme != "e5m2,block=128,scale=f32,act=e5m2" || got.QuantizeSeconds <= 0 {
			t.Errorf("the matmul is %+v", got)
		}
		oracle.Refused(t, second(d.OpCase(Op{"matmul", 1, 1, 1, "int4"})), "op:linear")
		oracle.Refused(t, second(d.OpCase(Op{"matmul", 1, 1, 1, "fp8,act=none"})), "both sides")
		if _, err := d.Bench(t.Context(), []Op{{"linear", 1 << 24, 1 << 24, 1 << 20, ""}}, BenchOptions{}); !errors.Is(err, ErrOutOfMemory) {
			t.Errorf("a vast op gave %v", err)
		}
	}
}

func TestCoreOpsHoldTheHeadlineKernels(t *testing.T) {
	for _, op := range []Op{
		{"linear", 1, 14336, 4096, "e4m3,act=none"}, {"linear", 1, 14336, 4096, "int8,act=none"}, {"linear", 1, 14336, 4096, ""},
		{"matmul", 4096, 4096, 4096, ""}, {"linear", 4096, 4096, 4096, "int8,act=int8"},
	} {
		if oracle.Must(newKernel(op, Info{}))(t); !slices.Contains(CoreOps(""), op) {
			t.Errorf("%v is missing", op)
		}
	}
}

func TestASlowDeviceScalesDown(t *testing.T) {
	d := measured(t, "cpu")
	b := &bencher{device: d, opts: BenchOptions{ScaleDown: true}, ceilings: d.ceilings, rates: map[Op]float64{}}
	ops := CoreOps("")
	op := ops[slices.Index(ops, Op{"linear", 4096, 14336, 4096, ""})]
	for rate, want := range map[float64][2]int{1e13: {4096, 14336}, 1e12: {4096, 1792}, 1e10: {256, 448}, 1: {64, 448}} {
		b.rates[Op{Kind: "linear"}] = rate
		if k := oracle.Must(b.scale(op))(t); [2]int{k.M, k.N} != want {
			t.Errorf("at %g operations a second it runs %v", rate, k.Op)
		}
	}
}

func TestASpotCheckSeesAWrongCorner(t *testing.T) {
	for _, op := range []Op{{"linear", 33, 200, 64, "int4,act=int8"}, {"embedding", 33, 200, 64, ""}} {
		k, d := oracle.Must(newKernel(op, Info{}))(t), device(t, "reference")
		c := oracle.Must(d.OpCase(op))(t)
		c.Inputs["x"] = k.input(rand.New(rand.NewPCG(5, 0)))
		result := oracle.Must(d.Run(t.Context(), c.Graph, c.Inputs))(t)[op.Kind]
		check := func() error {
			step := &ir.Step{Op: unseal(c.Graph).Outputs[0].Op}
			return oracle.Must(k.spotCheck(context.Background(), step, oracle.Must(slab.All(t.Context(), k.weights))(t), c.Inputs["x"], result))(t)
		}
		oracle.Must(0, check())(t)
		values := oracle.Floats(result)
		values[len(values)-1] += 0.01
		oracle.Refused(t, check(), "from token 32")
	}
}

func TestTheMostRepeatsRunUntilCancelled(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := device(t, "reference").Bench(ctx, []Op{{Kind: "linear", M: 1, N: 1, K: 1}}, BenchOptions{Repeats: math.MaxInt})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
