package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/cpu/internal/panel"
	"github.com/vkquant/vkquant/cpu/internal/pool"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

const (
	// tileBytes is the size of an unpacked tile of weights: half of the smallest L1 cache in use.
	tileBytes = 16 << 10
	// maxTokens is how many tokens share an unpacked tile, and maxPanels how many panels share a stretch of x.
	maxTokens = 144
	maxPanels = 8
	// cachedX is the most bytes of x that are expected to stay in L2 from one panel to the next.
	cachedX = 192 << 10
	// pieceProducts is the least work in a piece of a GEMM.
	pieceProducts = 1 << 17
	// streamBytes is how much of the weights a matrix-vector kernel reads for each piece that it claims,
	// unless that is more than maxRun panels.
	streamBytes = 16 << 10
	maxRun      = 32
	// maxFew is the most tokens for which unpacking a tile costs more than sharing it saves.
	maxFew = 4
)

// linearScratch is a worker's memory for a product. Every field is a whole number of cache lines.
type linearScratch struct {
	codes   [2][tileBytes]byte
	words   [tileBytes / 2]int16
	floats  [tileBytes / 4]float32
	affines [tileBytes / kernel.BlockCodes]kernel.Affine
	sums    [maxPanels * maxTokens]kernel.Vector
	// places holds where a window starts for each row of a piece.
	places [maxTokens]int
	// edge is the last block of a row of x, padded.
	edge [2 * kernel.Block]byte
}

// linear is what the kernels of a Linear share. Each stages x, multiplies it by one panel at a time, and finishes.
type linear struct {
	node
	x, bias, residual *value
	// begin stages x for a run, and returns the count and grain of the loop over body.
	begin func() (count, grain int)
	body  pool.Body
	// streams says that it is a matrix-vector kernel, which calls then, if that is set, on each span of results.
	streams bool
	then    func(lo, hi int)
	// integer is set for an integer product.
	integer *intLinear
}

// findWeights sets w. One that is computed has no memory until a run.
func (n *node) findWeights() (err error) {
	switch {
	case ir.UseOf(n.step.Op, 1) != ir.Weights:
	case n.step.Use(1) == ir.Weights:
		n.w = n.in[1].buffer.matrix
	default:
		if n.w, err = panel.New(n.in[1].Format, n.in[1].Layout); err == nil {
			n.w.HasNaN = n.w.Format.Code == tensor.E4M3 // for all we know
		}
	}
	return err
}

// repack returns a step that lays a computed w out in panels.
func (n node) repack() func() {
	w, slot := n.in[1], n.plan.Reserve(n.step, n.w.Bytes())
	source := &tensor.Tensor{}
	fill := n.loopEach(n.w.Panels, kernel.Lanes*w.Layout.Cols, func(_, p int) { n.w.Repack(p, source) })
	return func() {
		n.w.Place(n.slot(slot))
		source.Data, source.Scales = w.data, w.scales
		fill()
		source.Data = nil
	}
}

func newLinear(n node) *linear {
	l, op := &linear{node: n, x: n.in[0]}, n.step.Op.(ir.Linear)
	if op.Bias {
		l.bias = n.in[2]
	}
	if op.Residual {
		l.residual = n.in[len(n.in)-1]
	}
	n.forms.product = l
	return l
}

func (l *linear) run() {
	count, grain := l.begin()
	l.each(count, grain, l.body)
}

// staggered pads a row to an odd number of cache lines, so that the rows of a tile fall in different sets.
func staggered(bytes int) int { return codec.RoundUp(bytes, kernel.Line) | kernel.Line }

func (l *linear) scratch(worker int) *linearScratch { return &l.device.scratch[worker].linear }

// finish writes a panel's sums, for the tokens from first on, with their bias and residual.
func (l *linear) finish(sums []kernel.Vector, panel, first int) {
	width, col := l.w.Layout.Rows, panel*kernel.Lanes
	bias := l.device.noBias[:min(kernel.Lanes, width-col)]
	if l.bias != nil {
		bias = l.bias.floats()[col:][:len(bias)]
	}
	var residual []float32
	if l.residual != nil {
		residual = l.residual.floats()[first*width+col:]
	}
	if dst := l.out.floats()[first*width+col:]; len(bias) == kernel.Lanes {
		l.Finish(dst, residual, sums, (*kernel.Vector)(bias), width)
	} else {
		kernel.FinishPart(dst, residual, sums, bias, width)
	}
}

// finishRun is finish for one token and consecutive panels.
func (l *linear) finishRun(sums []kernel.Vector, panel, token int) {
	lo := panel * kernel.Lanes
	dst, bias := l.out.row(token)[lo:min(lo+len(sums)*kernel.Lanes, l.w.Layout.Rows)], l.device.noBias[:]
	if l.bias != nil {
		bias = l.bias.floats()[lo:]
	}
	if l.Add(dst, kernel.Flat(sums), bias); l.residual != nil {
		l.Add(dst, dst, l.residual.row(token)[lo:])
	}
	if at := token*l.w.Layout.Rows + lo; l.then != nil {
		l.then(at, at+len(dst))
	}
}

// matVec returns a step that streams the panels through body, after stage, at most maxRun at a time.
func (l *linear) matVec(stage func(), count, bytesEach int, body pool.Body) func() {
	grain := min(codec.CeilDiv(streamBytes, bytesEach), maxRun)
	l.streams, l.body, l.begin = true, body, func() (int, int) {
		if l.x.rows() == 0 {
			return 0, grain
		}
		stage()
		return count, grain
	}
	return l.run
}

// tileFunc unpacks one chunk of a panel's columns and adds its products to the sums of the tokens from first on.
// Next is the packed chunk that is likely to follow.
type tileFunc func(s *linearScratch, sums []kernel.Vector, panel, chunk, first int, next []byte)

// packed returns a chunk of a panel, to be prefetched. Either may be past the last.
func (n *node) packed(panel, chunk, chunkCols int) []byte {
	codes, size := n.w.Codes(min(panel, n.w.Panels-1)), chunkCols*kernel.Lanes*n.w.Format.Code.Bits()/8
	return codes[min(chunk*size, len(codes)):min((chunk+1)*size, len(codes))]
}

// gemm returns a step that runs tile over blocks of tokens, panels and chunks of chunkCols columns, after stage.
// A staged token takes xBytes.
func (l *linear) gemm(stage func(), xBytes, chunkCols int, tile tileFunc) func() {
	panels, chunks := l.w.Panels, codec.CeilDiv(l.w.Layout.Cols, chunkCols)
	var tokens, share int
	l.body = func(worker, lo, hi int) {
		s := l.scratch(worker)
		for lo < hi {
			first, start := lo/panels*tokens, lo%panels
			count, run := min(tokens, l.x.rows()-first), min(share, hi-lo, panels-start)
			for chunk := range chunks {
				for i := range run {
					sums := s.sums[i*count:][:count]
					if chunk == 0 {
						clear(sums)
					}
					next := l.packed(start+i+1, chunk, chunkCols)
					if i == run-1 && chunk < chunks-1 {
						next = l.packed(start, chunk+1, chunkCols)
					} else if i == run-1 {
						next = l.packed(start+run, 0, chunkCols)
					}
					if tile(s, sums, start+i, chunk, first, next); chunk == chunks-1 {
						l.finish(sums, start+i, first)
					}
				}
			}
			lo += run
		}
	}
	l.begin = func() (int, int) {
		rows := l.x.rows()
		if rows == 0 {
			return 0, 1
		}
		stage()
		blocks := codec.CeilDiv(rows, maxTokens)
		tokens, share = codec.RoundUp(codec.CeilDiv(rows, blocks), l.TileTokens), 1
		count := codec.CeilDiv(rows, tokens) * panels
		if tokens*xBytes > cachedX {
			share = min(max(count/(8*l.device.threads), 1), maxPanels)
		}
		return count, max(share, pieceProducts/(kernel.Lanes*l.w.Layout.Cols*tokens))
	}
	return l.run
}
