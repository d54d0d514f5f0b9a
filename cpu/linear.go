package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/cpu/internal/panel"
	"github.com/vkquant/vkquant/cpu/internal/pool"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

const (
	// tileBytes is the size of an unpacked tile of weights: half of the smallest L1 cache in use.
	tileBytes = 16 << 10
	// maxTokens is how many tokens share an unpacked tile, and maxPanels how many panels share a stretch of x.
	maxTokens = 128
	maxPanels = 8
	// cachedX is the most bytes of x that are expected to stay in L2 from one panel to the next.
	cachedX = 192 << 10
	// streamBytes is how much of the weights a matrix-vector kernel reads for each piece that it claims.
	streamBytes = 16 << 10
)

// linearScratch is a worker's memory for a product. Every field is a whole number of cache lines.
type linearScratch struct {
	codes   [tileBytes]byte
	words   [tileBytes / 2]int16
	floats  [tileBytes / 4]float32
	affines [tileBytes / kernel.BlockCodes]kernel.Affine
	pair    [2]kernel.Vector
	sums    [maxPanels * maxTokens]kernel.Vector
	// edge is the last block of a row of x, padded.
	edge [2 * kernel.Block]byte
}

// linear is what the kernels of a Linear share. Each stages x, multiplies it by one panel at a time, and finishes.
type linear struct {
	node
	x, bias, residual *value
	w                 *panel.Matrix
	noBias            kernel.Vector
}

func newLinear(n node) *linear {
	l, op := &linear{node: n, x: n.in[0], w: n.in[1].buffer.matrix}, n.step.Op.(ir.Linear)
	if op.Bias {
		l.bias = n.in[2]
	}
	if op.Residual {
		l.residual = n.in[len(n.in)-1]
	}
	return l
}

func (l *linear) scratch(worker int) *linearScratch { return &l.device.scratch[worker].linear }

// finish writes a panel's sums, for the tokens from first on, with their bias and residual.
func (l *linear) finish(sums []kernel.Vector, panel, first int) {
	width, col := l.w.Layout.Rows, panel*kernel.Lanes
	bias := l.noBias[:min(kernel.Lanes, width-col)]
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

// matVec returns a step that streams the panels through body, after stage.
func (l *linear) matVec(stage func(), count, bytesEach int, body pool.Body) func() {
	grain := codec.CeilDiv(streamBytes, bytesEach)
	return func() {
		if l.x.rows() > 0 {
			stage()
			l.each(count, grain, body)
		}
	}
}

// tileFunc unpacks one chunk of a panel's columns and adds its products to the sums of the tokens from first on.
type tileFunc func(s *linearScratch, sums []kernel.Vector, panel, chunk, first int)

// gemm returns a step that runs tile over blocks of tokens, panels and chunks, after stage.
// A staged token takes xBytes.
func (l *linear) gemm(stage func(), xBytes, chunks int, tile tileFunc) func() {
	panels := l.w.Panels
	var tokens, share int
	body := func(worker, lo, hi int) {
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
					if tile(s, sums, start+i, chunk, first); chunk == chunks-1 {
						l.finish(sums, start+i, first)
					}
				}
			}
			lo += run
		}
	}
	return func() {
		rows := l.x.rows()
		if rows == 0 {
			return
		}
		stage()
		blocks := codec.CeilDiv(rows, maxTokens)
		tokens, share = codec.CeilDiv(rows, blocks), 1
		count := codec.CeilDiv(rows, tokens) * panels
		if tokens*xBytes > cachedX {
			share = min(max(count/(8*l.device.threads), 1), maxPanels)
		}
		l.each(count, max(share, 16*streamBytes/(kernel.Lanes*l.w.Layout.Cols*(tokens+8))), body)
	}
}
