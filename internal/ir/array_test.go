package ir

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

func typed(format tensor.Format, shape ...int) *Node {
	return &Node{Name: "x", Op: Input{}, Type: Type{format, Fixed(shape...)}}
}

func f32(shape ...int) *Node { return typed(Float, shape...) }

func constant(shape ...int) *Node {
	return &Node{Name: "w", Op: Param{}, Type: Type{Float, Fixed(shape...)}}
}

func window(size, pad int) Window {
	return Window{Size: [2]int{size, size}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Before: [2]int{pad, pad}, After: [2]int{pad, pad}}
}

func TestTheTypesOfArrayOps(t *testing.T) {
	type in = []*Node
	sum, images := Arg(0).Add(Arg(1)).Formula(), f32(2, 9, 11, 6)
	skewed := Window{Size: [2]int{2, 3}, Stride: [2]int{2, 1}, Dilation: [2]int{1, 2}, Before: [2]int{0, 3}, After: [2]int{3, 1}}
	symbolic := &Node{Name: "x", Op: Input{}, Type: Type{Float, []Dim{{Symbol: "m"}}}}
	for _, c := range []struct {
		op   Op
		in   []*Node
		want string
	}{
		{Map{Formula: sum, Int: true}, in{f32(3, 1), typed(Index, 1, 5)}, "int32 [3 5]"},
		{Map{Formula: sum}, in{f32(3, 2), f32(3, 5)}, "does not fit"},
		{Map{Formula: sum}, in{f32(3), f32(3, 1)}, "does not fit"},
		{Map{Formula: sum}, in{f32(3)}, "term 1 of the formula"},
		{Map{Formula: sum}, in{symbolic, symbolic}, "of a fixed shape"},
		{Map{Formula: sum}, slices.Repeat(in{f32(3)}, MaxOperands+1), "takes 1 to 6 inputs"},
		{Map{Formula: sum}, in{f32(1<<30, 1), f32(1, 1<<30)}, "impossible size"},
		{Map{Formula: Formula{{Verb: Negate}}}, in{f32(3)}, "term 0"},
		{Map{Formula: Formula{{Verb: Number}, {Verb: Rounded, Type: tensor.Int8}}}, in{f32(3)}, "term 1"},
		{Map{}, in{f32(3)}, "1 to 48 terms"},
		{Reshape{[]int{6, 1}}, in{f32(2, 3)}, "f32 [6 1]"},
		{Reshape{[]int{-2, -3}}, in{f32(6)}, "positive size"},
		{Reshape{[]int{1<<62 + 1, 4}}, in{f32(4)}, "impossible size"},
		{Rearrange{Axes: []Axis{{1, 4, -1, 7}, {0, 0, 0, 2}}}, in{f32(3, 5)}, "f32 [7 2]"},
		{Rearrange{Axes: []Axis{{0, 0, 1, 3}, {0, 0, 1, 3}}}, in{f32(3, 5)}, "do not fit"},
		{Rearrange{Axes: []Axis{{0, 0, 1 << 20, 1 << 20}}}, in{f32(3)}, "do not fit"},
		{Concat{1}, in{f32(2, 3), f32(2, 5)}, "f32 [2 8]"},
		{Concat{0}, in{f32(2, 3), f32(2, 5)}, "does not fit"},
		{Concat{0}, in{f32(2), typed(Index, 2)}, "does not fit"},
		{Reduce{Least, 1, 3}, in{images}, "f32 [2 1 1 6]"},
		{Reduce{Sum, 3, 5}, in{images}, "no axes 3 to 4"},
		{Reduce{0, 0, 1}, in{images}, "reduction 0"},
		{Take{Axis: 1}, in{f32(2, 7, 5), typed(Index, 3, 4)}, "f32 [2 3 4 5]"},
		{Take{Axis: -1}, in{f32(2), typed(Index, 3)}, "no axis -1"},
		{Scatter{1, 7}, in{f32(2, 3, 4, 5), typed(Index, 3, 4)}, "f32 [2 7 5]"},
		{Scatter{1, 7}, in{f32(2, 3), typed(Index, 3, 4)}, "does not fit"},
		{MatMul{TransposeA: true}, in{f32(1, 7, 3), f32(4, 7, 5)}, "f32 [4 3 5]"},
		{MatMul{}, in{f32(2, 3, 7), f32(4, 7, 5)}, "does not fit"},
		{MatMul{}, in{f32(1, 1, 1<<32+1), f32(1, 1, 1<<32)}, "does not fit"},
		{Unfold{Window: skewed}, in{images}, "f32 [2 6 11 6 6]"},
		{Fold{skewed, 9, 11}, in{f32(2, 6, 11, 6, 4)}, "f32 [2 9 11 4]"},
		{Fold{skewed, 9, 12}, in{f32(2, 6, 11, 6, 4)}, "must have shape"},
		{Fold{skewed, math.MaxInt, 11}, in{f32(2, 6, 11, 6, 4)}, "impossible"},
		{Pool{window(10, 0), Sum}, in{images}, "too small"},
		{Pool{Window{}, Sum}, in{images}, "impossible"},
		{Pool{window(1<<16, 1<<15), Sum}, in{images}, "impossible"},
		{Pool{window(1, 1<<30), Sum}, in{images}, "impossible"},
		{Conv{window(3, 1), 3, true}, in{images, constant(9, 18), f32(9)}, "f32 [2 9 11 9]"},
		{Conv{window(3, 1), 2, false}, in{images, constant(9, 27)}, "does not fit 6 channels in 2 groups"},
		{Conv{window(3, 1), 1, false}, in{images, f32(9, 54)}, "must be a parameter"},
		{Conv{window(1<<12, 1<<11), 1, false}, in{f32(1, 1, 1, 1<<40+1), constant(1, 1<<24)}, "does not fit"},
		{Encode{Scale: float32(math.NaN())}, in{images}, "a scale of NaN"},
		{Encode{Scale: 1, Lo: 1}, in{images}, "from 1 to 0"},
		{Decode{}, in{images}, "must be encoded"},
		{Variable{}, nil, "nil"},
		{Variable{tensor.FromInt32([]int32{1})}, nil, "must be f32"},
		{Assign{}, in{f32(3), f32(3)}, "must be a variable"},
		{Linear{}, in{typed(Encoded, 2, 3, 7), f32(5, 7)}, "f32 [2 3 5]"},
		{Quantize{Format: dynamic(tensor.Int8, 1, 0).Format, PowerOfTwo: true}, in{f32(3, 3)}, "powers of two"},
	} {
		if got, err := Result(c.op, c.in...); err != nil {
			oracle.Refused(t, err, c.want)
		} else if got.String() != c.want {
			t.Errorf("%s gives %v, want %s", Describe(c.op), got, c.want)
		}
	}
}

func TestAVariableIsNotReadAfterItsAssign(t *testing.T) {
	var b net
	v, x := b.Add("v", Variable{oracle.Seeded(1, 1, 3)}), b.param("x", 3)
	b.Add("next", Assign{}, v, x)
	_, err := b.Finish(b.Add("y", Add{}, v, x))
	oracle.Refused(t, err, "node y reads v after it was overwritten")
}

// scramble fills the numbers in an op with small and extreme values.
func scramble(v reflect.Value, rng *rand.Rand) {
	switch v.Kind() {
	case reflect.Int:
		v.SetInt([]int64{0, 1, 1, 1, 1, 2, 2, 3, -1, math.MaxInt32 - 1, 1 << 32, math.MaxInt, math.MinInt}[rng.IntN(8+5*(rng.IntN(4)/3))])
	case reflect.Uint8:
		v.SetUint(rng.Uint64N(4) * rng.Uint64N(10))
	case reflect.Bool:
		v.SetBool(rng.IntN(2) == 0)
	case reflect.Struct:
		for i := range v.NumField() {
			scramble(v.Field(i), rng)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), rng.IntN(4), 4))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			scramble(v.Index(i), rng)
		}
	}
}

func TestNoAttributeMakesTheVerifierPanic(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, kind := range []Op{Map{}, Reshape{}, Rearrange{}, Concat{}, Reduce{}, Take{}, Scatter{}, MatMul{}, Unfold{}, Fold{}, Pool{}, Conv{}} {
		for range 2000 {
			op, in := reflect.New(reflect.TypeOf(kind)).Elem(), make([]*Node, rng.IntN(3))
			scramble(op, rng)
			for i := range in {
				shape := make([]int, 1+rng.IntN(5))
				for axis := range shape {
					shape[axis] = 1 + rng.IntN(3)
				}
				in[i] = []*Node{f32(shape...), typed(Index, shape...), constant(shape...)}[rng.IntN(3)]
			}
			got, err := Result(op.Interface().(Op), in...)
			if err == nil && slices.Min(got.Sizes()) < 1 {
				t.Fatalf("%s gives %v", Describe(op.Interface().(Op)), got)
			}
		}
	}
}
