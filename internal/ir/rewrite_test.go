package ir

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// feedForward gives "sum", and any other nodes named.
func feedForward(t *testing.T, also ...string) *Graph {
	var b net
	x, w := b.rows("x", 4), b.param("w", 4, 4)
	gated := b.Add("gated", Mul{}, b.Add("silu", Activate{Function: SiLU}, x), b.Add("up", Linear{}, x, w))
	outputs := []*Node{b.Add("sum", Add{}, x, b.Add("down", Linear{Bias: true}, gated, w, b.param("bias", 4)))}
	for _, name := range also {
		outputs = append(outputs, (&Graph{Nodes: b.nodes}).Find(name))
	}
	return oracle.Must(b.Finish(outputs...))(t)
}

func TestFusionKeepsOriginsAndLeavesItsInputAlone(t *testing.T) {
	g := feedForward(t)
	fused := oracle.Must(Fuse(g))(t)
	const want = `x = Input(): f32 [m 4]
w = Param(): f32 [4 4]
up = Linear(x, w): f32 [m 4]
gated = Activate{Function:silu Cap:0 Gated:true}(x, up): f32 [m 4]
bias = Param(): f32 [4]
sum = Linear{Bias:true Residual:true}(gated, w, bias, x): f32 [m 4]
return sum
`
	if fused.String() != want {
		t.Fatalf("got\n%vwant\n%s", fused, want)
	}
	for name, want := range map[string][]string{"up": {"up"}, "gated": {"silu", "gated"}, "sum": {"down", "sum"}} {
		if got := fused.Find(name).Origins; !slices.Equal(got, want) {
			t.Errorf("%s has origins %v, want %v", name, got, want)
		}
	}
	if !reflect.DeepEqual(g, feedForward(t)) {
		t.Errorf("the input became\n%v", g)
	}
	if again := oracle.Must(Fuse(fused))(t); !reflect.DeepEqual(again, fused) {
		t.Errorf("fusing again gave\n%v", again)
	}
}

func TestFusionSparesAValueThatIsNeededElsewhere(t *testing.T) {
	var b net
	y := b.Add("y", Linear{}, b.rows("x", 4), b.param("w", 4, 4))
	for _, g := range []*Graph{feedForward(t, "silu", "down"), oracle.Must(b.Finish(b.Add("twice", Add{}, y, y)))(t)} {
		if fused := oracle.Must(Fuse(g))(t); fused.String() != g.String() {
			t.Errorf("got\n%vfrom\n%v", fused, g)
		}
	}
}

func TestPruneKeepsWhatOutputsAndStoresNeed(t *testing.T) {
	var b net
	x := b.rows("x", 4)
	b.Add("store", Store{}, b.pool("pool", 4), b.Add("square", Mul{}, x, x), b.ids("slots", "m"))
	g := oracle.Must(b.Finish(b.Add("twice", Add{}, x, x), b.Add("y", Linear{}, x, b.param("w", 4, 4))))(t)
	before := g.String()
	if got := names(oracle.Must(Prune(g, []string{"twice"}))(t).Nodes); got != "x, pool, square, slots, store, twice" || g.String() != before {
		t.Errorf("got %s, and the input is now\n%v", got, g)
	}
	for _, name := range []string{"square", "nothing"} {
		_, err := Prune(g, []string{name})
		oracle.Refused(t, err, name, "it gives twice, y")
	}
}

func (b *net) array(name string, shape ...int) *Node {
	return b.Add(name, Input{Type{Float, Fixed(shape...)}})
}

func (b *net) formula(name string, e *Expr, operands ...*Node) *Node {
	return b.Add(name, Map{Formula: e.Formula()}, operands...)
}

// expectFused checks the origins of each node that is left, other than leaves.
func expectFused(t *testing.T, g *Graph, want string) *Graph {
	t.Helper()
	fused := oracle.Must(Fuse(g))(t)
	var got [][]string
	for _, n := range fused.Nodes {
		if !IsLeaf(n.Op) {
			got = append(got, n.Origins)
		}
	}
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s, from\n%v", got, want, g)
	}
	return fused
}

func TestFormulasFuse(t *testing.T) {
	var b net
	x, y := Arg(0), Arg(1)
	gain := b.formula("gain", x.Do(Sqrt), b.array("row", 1, 3))
	scaled := b.formula("scaled", x.Mul(y).Do(Through, x.Do(Exp)), b.array("x", 2, 3), gain)
	product := b.Add("product", Mul{}, scaled, b.formula("sigmoid", x.Do(Sigmoid), scaled))
	whole := b.Add("whole", Map{Formula: x.Formula(), Int: true}, product)
	fused := expectFused(t, oracle.Must(b.Finish(b.formula("half", x.Div(Num(2)), whole)))(t), "[[gain] [scaled sigmoid product whole] [half]]")
	want := Map{Formula: x.Mul(y).Mul(x.Mul(y).Do(Sigmoid)).Formula(), Int: true}
	if n := fused.Find("whole"); !reflect.DeepEqual(n.Op, want) || names(n.Inputs) != "x, gain" {
		t.Errorf("got\n%v", fused)
	}
}

func TestFusedFormulasKeepWithinTheLimits(t *testing.T) {
	var b net
	long, wide := b.array("x", 2), b.array("y", 2)
	for i := range MaxTerms {
		long = b.formula(fmt.Sprint("long", i), Arg(0).Do(Tanh), long)
	}
	for i := range MaxOperands {
		wide = b.formula(fmt.Sprint("wide", i), Arg(0).Sub(Arg(1)), wide, b.array(fmt.Sprint("y", i), 2))
	}
	fused := oracle.Must(Fuse(oracle.Must(b.Finish(long, wide))(t)))(t)
	if steps := slices.DeleteFunc(fused.Nodes, is[Input]); names(steps) != "long46, long47, wide4, wide5" {
		t.Errorf("got %s", names(steps))
	}
}

func TestFusionDoesNotPassAnAssign(t *testing.T) {
	var b net
	v := b.Add("v", Variable{tensor.FromFloat32(make([]float32, 2))})
	old := b.formula("old", Arg(0).Do(Exp), b.Add("copy", Reshape{[]int{2}}, v))
	early := b.formula("early", Arg(0).Do(Tanh), v)
	b.Add("update", Assign{}, v, b.formula("next", Arg(0).Do(Negate), b.formula("twice", Arg(0).Add(Arg(0)), v)))
	expectFused(t, oracle.Must(b.Finish(b.Add("sum", Add{}, old, early)))(t), "[[copy] [early] [twice next] [update] [old sum]]")
}

func TestNeedlessReshapesGo(t *testing.T) {
	var b net
	x := b.Add("back", Reshape{[]int{2, 3}}, b.Add("flat", Reshape{[]int{6}}, b.Add("square", Activate{Function: SiLU}, b.array("x", 2, 3))))
	sum := b.Add("sum", Reduce{Sum, 0, 1}, b.Add("same", Reshape{[]int{2, 3}}, x))
	g := oracle.Must(b.Finish(b.Add("output", Reshape{[]int{1, 3}}, sum), x))(t)
	expectFused(t, g, "[[square flat back] [same sum output]]")
}
