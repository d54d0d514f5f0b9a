package lower

import (
	"maps"

	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// operator lowers the node at hand, and returns its outputs. If it computes, those of 16-bit types are then rounded.
type operator struct {
	lower    func(*lowering) []*value
	computes bool
}

func moves(f func(*lowering) *value) operator {
	return operator{lower: func(l *lowering) []*value { return []*value{f(l)} }}
}

func computes(f func(*lowering) *value) operator { return operator{moves(f).lower, true} }

// operators lists what a network may use.
func operators() map[string]operator {
	table := map[string]operator{
		"Constant":        moves(lowerConstant),
		"ConstantOfShape": moves(lowerConstantOfShape),
		"Range":           moves(lowerRange),

		"Identity":       moves(func(l *lowering) *value { return l.in(0) }),
		"Dropout":        {lower: lowerDropout},
		"Shape":          moves(lowerShape),
		"Size":           moves(func(l *lowering) *value { return l.integers(network.Int64, []int{ir.Count(l.in(0).shape)}) }),
		"Reshape":        moves(lowerReshape),
		"Flatten":        moves(lowerFlatten),
		"Squeeze":        moves(lowerSqueeze),
		"Unsqueeze":      moves(lowerUnsqueeze),
		"Transpose":      moves(lowerTranspose),
		"Concat":         moves(lowerConcat),
		"Split":          {lower: lowerSplit},
		"Slice":          moves(lowerSlice),
		"Expand":         moves(func(l *lowering) *value { return l.expand(l.in(0), l.ints(l.in(1))) }),
		"Tile":           moves(lowerTile),
		"Pad":            moves(lowerPad),
		"DepthToSpace":   moves(lowerDepthToSpace),
		"SpaceToDepth":   moves(lowerSpaceToDepth),
		"Resize":         computes(lowerResize),
		"Trilu":          moves(lowerTrilu),
		"Gather":         moves(lowerGather),
		"GatherElements": moves(lowerGatherElements),
		"GatherND":       moves(lowerGatherND),

		"ReduceSum":       computes(reduction(ir.Sum, nil, nil)),
		"ReduceMax":       moves(reduction(ir.Greatest, nil, nil)),
		"ReduceMin":       moves(reduction(ir.Least, nil, nil)),
		"ReduceMean":      computes(reduction(ir.Sum, nil, func(sum, count *ir.Expr) *ir.Expr { return sum.Div(count) })),
		"ReduceL2":        computes(reduction(ir.Sum, square, func(sum, _ *ir.Expr) *ir.Expr { return sum.Do(ir.Sqrt) })),
		"ReduceL1":        computes(reduction(ir.Sum, func(x expr) expr { return x.Do(ir.Magnitude) }, nil)),
		"ReduceSumSquare": computes(reduction(ir.Sum, square, nil)),
		"ReduceProd":      computes(reducing((*lowering).product)),
		"ArgMax":          moves(func(l *lowering) *value { return lowerArgMax(l, l.in(0)) }),
		"ArgMin": moves(func(l *lowering) *value {
			return lowerArgMax(l, l.apply(network.F32, ir.Arg(0).Do(ir.Negate), l.in(0)))
		}),
		"Hardmax":            moves(lowerHardmax),
		"CumSum":             computes(lowerCumSum),
		"Softmax":            computes(func(l *lowering) *value { return lowerSoftmax(l, false) }),
		"LogSoftmax":         computes(func(l *lowering) *value { return lowerSoftmax(l, true) }),
		"LayerNormalization": {lowerLayerNorm, true},
		"RMSNormalization":   computes(lowerRMSNorm),
		"BatchNormalization": {lowerBatchNorm, true},

		"InstanceNormalization": computes(lowerInstanceNorm),
		"GroupNormalization":    computes(lowerGroupNorm),
		"LpNormalization":       computes(lowerLpNorm),
		"LRN":                   computes(lowerLRN),

		"Conv":              computes(func(l *lowering) *value { return l.conv(l.in(0), l.in(1), l.optional(2)) }),
		"ConvTranspose":     computes(lowerConvTranspose),
		"MaxPool":           {lower: lowerMaxPool},
		"LpPool":            computes(lowerLpPool),
		"GlobalLpPool":      computes(lowerGlobalLpPool),
		"AveragePool":       computes(lowerAveragePool),
		"GlobalAveragePool": computes(func(l *lowering) *value { return l.mean(l.in(0), spatial(l.in(0))) }),
		"GlobalMaxPool":     moves(func(l *lowering) *value { return l.reduce(ir.Greatest, l.in(0), spatial(l.in(0))) }),
		"Attention":         computes(lowerAttention),
		"Gemm":              computes(lowerGemm),
		"MatMul":            computes(func(l *lowering) *value { return l.matMul(l.in(0), l.in(1)) }),

		"QuantizeLinear":        moves(lowerQuantizeLinear),
		"DequantizeLinear":      computes(lowerDequantizeLinear),
		"DynamicQuantizeLinear": {lower: lowerDynamicQuantizeLinear},
		"QLinearConv":           moves(lowerQLinearConv),
		"QLinearMatMul":         moves(lowerQLinearMatMul),
		"ConvInteger":           moves(lowerConvInteger),
		"MatMulInteger":         moves(lowerMatMulInteger),

		network.Linear:    computes(func(l *lowering) *value { return l.linear(l.in(0), l.in(1), l.optional(2)) }),
		network.Embedding: moves(func(l *lowering) *value { return l.embedding(l.in(0), l.in(1)) }),
		network.Quantize:  moves(lowerQuantize),

		network.FakeQuantize: {lower: lowerFakeQuantize},
		fake.TrainBatchNorm:  computes(lowerTrainBatchNorm),
		Narrow:               moves(lowerNarrow),
	}
	maps.Copy(table, elementwise())
	return table
}
