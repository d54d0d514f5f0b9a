package ir

import (
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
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
