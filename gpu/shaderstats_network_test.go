//go:build !novulkan && linux && (amd64 || arm64)

package gpu

import (
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// networkSteps has the kernels of a conv net and of a training step, at the sizes of ResNet and GPT-2.
func networkSteps(t *testing.T) *ir.Graph {
	var b ir.Builder
	param := func(name string, f tensor.Format, shape ...int) *ir.Node {
		return b.Add(name, ir.Param{Source: outlined{f, shape}})
	}
	conv := func(name string, x *ir.Node, f tensor.Format, groups, outputs int) *ir.Node {
		w := param(name+".w", f, outputs, threeByThree.Taps()*x.Type.Width().Size/groups)
		return b.Add(name, ir.Conv{Window: threeByThree, Groups: groups, Bias: true}, x, w, param(name+".bias", ir.Float, outputs))
	}
	pixels := param("pixels", ir.Float, 8, 56, 56, 3)
	x := conv("stem", pixels, ir.Float, 1, 128)
	codes := b.Add("encode", encode, x)
	b.Add("decode", ir.Decode{}, codes)
	conv("stem.int8", b.Add("pixels.int8", encode, pixels), int8Rows, 1, 64)
	conv("conv", x, ir.Float, 1, 128)
	conv("conv.int8", codes, int8Rows, 1, 128)
	conv("conv.int4", codes, quantized(tensor.Int4, tensor.Block{Rows: 1, Cols: 32}, tensor.ZeroPoint), 1, 128)
	conv("depthwise", x, ir.Float, 128, 128)
	conv("depthwise.int8", codes, int8Rows, 128, 128)
	b.Add("pool", ir.Pool{Window: threeByThree, Reduction: ir.Greatest}, x)
	b.Add("fold", ir.Fold{Window: threeByThree, Height: 56, Width: 56}, b.Add("unfold", ir.Unfold{Window: threeByThree}, pixels))

	h, ids := param("h", ir.Float, 1, 4096, 768), param("ids", ir.Index, 4096)
	b.Add("scatter", ir.Scatter{Axis: 1, Size: 4096}, b.Add("take", ir.Take{Axis: 1}, h, ids), ids)
	b.Add("transpose", ir.Rearrange{Axes: []ir.Axis{{Step: 1, Size: 1}, {From: 2, Step: 1, Size: 768}, {From: 1, Step: 1, Size: 4096}}}, h)
	b.Add("scores", ir.MatMul{TransposeB: true}, h, h)
	b.Add("gradient", ir.MatMul{TransposeA: true}, h, h)
	sums := b.Add("sum", ir.Reduce{Reduction: ir.Sum, Lo: 0, Hi: 2}, h)
	u, v := ir.Arg(0), ir.Arg(1)
	b.Add("relu", ir.Map{Formula: u.Do(ir.Greater, ir.Num(0)).Formula()}, h)
	b.Add("fake", ir.Map{Formula: u.Div(v).Do(ir.Nearest).Clamp(ir.Num(-8), ir.Num(7)).Mul(v).Formula()}, h, sums)
	longest := u
	for verb := ir.Negate; verb <= ir.Choose; verb++ {
		if verb != ir.Rounded {
			longest = longest.Do(verb, []*ir.Expr{v, u}[:verb.Arity()-1]...).Add(v)
		}
	}
	return oracle.Must(b.Finish(b.Add("every verb", ir.Map{Formula: longest.As(tensor.E4M3).Formula()}, h, sums)))(t)
}
