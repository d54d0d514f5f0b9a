package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/panel"
	"github.com/vkquant/vkquant/internal/ir"
)

// node is a step that is being compiled.
type node struct {
	*program
	step *ir.Step
	in   []*value
	out  *value
	// w is the matrix of a Linear or a Conv.
	w *panel.Matrix
	// forms is where a kernel says how it can be fused.
	forms *compiled
}

// row is a kernel and the steps that it can run. Build returns the function that runs one, which must not allocate.
type row struct {
	name  string
	fits  func(node) bool
	build func(node) func()
}

// table lists the kernels. A step takes the first row that fits, and each op ends in a row that fits all its steps.
// The rows of one op that a step can reach by its batch size alone give the same bits.
func table() []row {
	return []row{
		{"linear.matvec.int", when[ir.Linear](fewTokens, integerBlocks, symmetricX), buildMatVecInt},
		{"linear.gemm.narrow", when[ir.Linear](integerBlocks, symmetricX, narrowCodes), buildGemmNarrow},
		{"linear.gemm.wide", when[ir.Linear](integerBlocks), buildGemmWide},
		{"linear.matvec.float", when[ir.Linear](oneToken, streamsAsFloats), buildMatVecFloat},
		{"linear.gemm.float", when[ir.Linear](), buildGemmFloat},
		{"attention.split", when[ir.Attention](fewTokens), buildSplitAttention},
		{"attention.tiled", when[ir.Attention](), buildTiledAttention},
		{"quantize.groups", when[ir.Quantize](wholeGroups), buildQuantizeGroups},
		{"quantize.blocks", when[ir.Quantize](), buildQuantizeBlocks},
		{"embedding", when[ir.Embedding](), buildEmbedding},
		{"gather", when[ir.Gather](), buildGather},
		{"permute", when[ir.Permute](), buildPermute},
		{"rmsnorm", when[ir.RMSNorm](), buildRMSNorm},
		{"layernorm", when[ir.LayerNorm](), buildLayerNorm},
		{"rope", when[ir.RoPE](), buildRoPE},
		{"store", when[ir.Store](), buildStore},
		{"add", when[ir.Add](), func(n node) func() { return buildBinary(n, n.Add) }},
		{"mul", when[ir.Mul](), func(n node) func() { return buildBinary(n, n.Mul) }},
		{"activate", when[ir.Activate](), buildActivate},
		{"argmax", when[ir.ArgMax](), buildArgMax},
		{"sample", when[ir.Sample](), buildSample},
		{"conv.depthwise", when[ir.Conv](depthwise, scaledByRow), buildDepthwise},
		{"conv.bytes", when[ir.Conv](sumsBytes, scaledByRow), buildByteConv},
		{"conv.winograd", when[ir.Conv](sumsWords, scaledByRow, suitsTiles), buildWinograd},
		{"conv.words", when[ir.Conv](sumsWords, scaledByRow), buildWordConv},
		{"conv.float", when[ir.Conv](), buildFloatConv},
		{"matmul", when[ir.MatMul](), buildMatMul},
		{"map", when[ir.Map](), buildMap},
		{"encode", when[ir.Encode](), buildEncode},
		{"decode", when[ir.Decode](), buildDecode},
		{"reshape", when[ir.Reshape](), buildReshape},
		{"assign", when[ir.Assign](), buildAssign},
		{"rearrange", when[ir.Rearrange](), buildRearrange},
		{"concat", when[ir.Concat](), buildConcat},
		{"take", when[ir.Take](), buildTake},
		{"scatter", when[ir.Scatter](), buildScatter},
		{"reduce", when[ir.Reduce](), buildReduce},
		{"unfold", when[ir.Unfold](), buildUnfold},
		{"fold", when[ir.Fold](), buildFold},
		{"pool", when[ir.Pool](), buildPool},
	}
}

// when returns the predicate for steps of one op that meet all the conditions.
func when[Op ir.Op](conditions ...func(node) bool) func(node) bool {
	return func(n node) bool {
		_, ok := n.step.Op.(Op)
		for _, holds := range conditions {
			ok = ok && holds(n)
		}
		return ok
	}
}

func fewTokens(n node) bool { return n.in[0].Layout.Rows <= maxFew }

func oneToken(n node) bool { return n.in[0].Layout.Rows == 1 }
