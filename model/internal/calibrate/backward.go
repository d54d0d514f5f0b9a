package calibrate

import (
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/ir"
)

// backward returns the gradient of each of n's operands, given that of its result, which it may use up.
// A zero matrix stands for an operand that no weight affects.
func (p *pass) backward(n *ir.Node, g matrix) []matrix {
	switch op := n.Op.(type) {
	case ir.Embedding:
		return nil
	case ir.Add:
		return []matrix{g, g.clone()}
	case ir.Mul:
		return []matrix{times(g.clone(), p.value(n.Inputs[1])), times(g, p.value(n.Inputs[0]))}
	case ir.Linear:
		if !op.Residual {
			return []matrix{p.backLinear(n.Inputs[1], g)}
		}
	case ir.Activate:
		if !op.Gated {
			return []matrix{backActivate(op, p.value(n.Inputs[0]), g)}
		}
	case ir.RMSNorm:
		return []matrix{backNorm(p.value(n.Inputs[0]), g, p.floats(p.source(n.Inputs[1]), 0, 1).data, op.Epsilon, false)}
	case ir.LayerNorm:
		return []matrix{backNorm(p.value(n.Inputs[0]), g, p.floats(p.source(n.Inputs[1]), 0, 1).data, op.Epsilon, true)}
	case ir.RoPE:
		return []matrix{backRoPE(p.value(n.Inputs[1]), g), {}}
	case ir.Attention:
		return p.backAttention(op, p.value(n.Inputs[0]), p.value(n.Inputs[1]), p.value(n.Inputs[2]), g)
	case ir.Permute:
		order, dx := p.floats(p.source(n.Inputs[1]), 0, 1).data, newMatrix(g.rows, g.cols)
		eachRow(g, func(i int, row []float32) {
			for j, v := range row {
				dx.row(i)[int(order[j])] += v
			}
		})
		return []matrix{dx}
	}
	p.fail(fmt.Errorf("sensitivity cannot be measured through %s", ir.Describe(n.Op)))
	return nil
}

func times(g, x matrix) matrix {
	eachRow(g, func(i int, row []float32) {
		for j, v := range x.row(i) {
			row[j] *= v
		}
	})
	return g
}

// backLinear returns g·w, a band of w at a time.
func (p *pass) backLinear(w *ir.Node, g matrix) matrix {
	dx := newMatrix(g.rows, w.Type.Width().Size)
	const rows = 2048
	for lo := 0; lo < g.cols && p.err == nil; lo += rows {
		hi := min(lo+rows, g.cols)
		p.addProduct(dx, g.strip(lo, hi), p.floats(p.source(w), lo, hi).transposed(), 1)
	}
	return dx
}

func backActivate(op ir.Activate, x, g matrix) matrix {
	eachRow(g, func(i int, row []float32) {
		for j, v := range x.row(i) {
			row[j] *= float32(slope(op, float64(v)))
		}
	})
	return g
}

func slope(op ir.Activate, x float64) (s float64) {
	switch op.Function {
	case ir.SiLU:
		sigmoid := 1 / (1 + math.Exp(-x))
		s = sigmoid * (1 + x*(1-sigmoid))
	case ir.GELU: // x times the sigmoid of a cubic
		const c, cubic = 1.5957691216057308, 0.044715
		sigmoid := 1 / (1 + math.Exp(-c*x*(1+cubic*x*x)))
		s = sigmoid * (1 + x*(1-sigmoid)*c*(1+3*cubic*x*x))
	case ir.ExactGELU:
		s = math.Erfc(-x/math.Sqrt2)/2 + x*math.Exp(-x*x/2)/math.Sqrt(2*math.Pi)
	case ir.SoftCap:
		t := math.Tanh(x / float64(op.Cap))
		s = 1 - t*t
	case ir.Times:
		return float64(op.Cap)
	}
	if math.Abs(s) < negligible {
		return 0
	}
	return s
}

// negligible factors become 0, since their products would be subnormal, and slow.
const negligible = 1e-9

// backNorm is for runs as long as weight, which are centred for a LayerNorm.
func backNorm(x, g matrix, weight []float32, epsilon float32, centred bool) matrix {
	n := float64(len(weight))
	eachRow(g, func(i int, row []float32) {
		for lo := 0; lo < len(row); lo += len(weight) {
			x, g := x.row(i)[lo:][:len(weight)], row[lo:][:len(weight)]
			var mean, meanG, variance, along float64
			for j, w := range weight {
				if g[j] *= w; centred {
					mean, meanG = mean+float64(x[j])/n, meanG+float64(g[j])/n
				}
			}
			for j, v := range x {
				d := float64(v) - mean
				variance, along = variance+d*d, along+d*float64(g[j])
			}
			variance = variance/n + float64(epsilon)
			along, scale := along/n/variance, 1/math.Sqrt(variance)
			for j, v := range x {
				g[j] = float32((float64(g[j]) - meanG - (float64(v)-mean)*along) * scale)
			}
		}
	})
	return g
}

// backRoPE turns each pair the other way.
func backRoPE(angles, g matrix) matrix {
	half := angles.cols / 2
	eachRow(g, func(i int, row []float32) {
		table := angles.row(i)
		for ; len(row) > 0; row = row[2*half:] {
			for j, cos := range table[:half] {
				a, b, sin := row[j], row[half+j], table[half+j]
				row[j], row[half+j] = a*cos+b*sin, b*cos-a*sin
			}
		}
	})
	return g
}

func (p *pass) backAttention(op ir.Attention, q, k, v, g matrix) []matrix {
	dq, dk, dv := newMatrix(q.rows, q.cols), newMatrix(k.rows, k.cols), newMatrix(v.rows, v.cols)
	shared := op.Heads / op.KVHeads
	for s, sequence := range p.Text {
		n := len(sequence)
		head := func(m matrix, h int) matrix {
			return m.band(p.starts[s], p.starts[s+1]).strip(h*op.HeadDim, (h+1)*op.HeadDim)
		}
		for kv := 0; kv < op.KVHeads && p.err == nil; kv++ {
			// The heads that share keys are stacked, for fewer and larger products.
			queries, grads := newMatrix(shared*n, op.HeadDim), newMatrix(shared*n, op.HeadDim)
			for h := range shared {
				queries.band(h*n, (h+1)*n).set(head(q, kv*shared+h))
				grads.band(h*n, (h+1)*n).set(head(g, kv*shared+h))
			}
			weights, scores := p.product(queries, head(k, kv)), p.product(grads, head(v, kv))
			eachRow(weights, func(i int, row []float32) { backSoftmax(op, i%n, row, scores.row(i)) })
			head(dv, kv).set(p.product(grads.transposed(), weights.transposed()).transposed())
			head(dk, kv).set(p.product(queries.transposed(), scores.transposed()).transposed())
			stacked := p.product(scores, head(k, kv).transposed())
			for h := range shared {
				head(dq, kv*shared+h).set(stacked.band(h*n, (h+1)*n))
			}
		}
	}
	return []matrix{dq, dk, dv}
}

// backSoftmax turns a position's scores into weights, and the gradients of the weights into those of the scores.
func backSoftmax(op ir.Attention, position int, scores, g []float32) {
	first := 0
	if op.Window > 0 {
		first = max(position+1-op.Window, 0)
	}
	clear(scores[:first])
	clear(scores[position+1:])
	softmax(scores[first:position+1], op.Scale)
	var mean float32
	for j, w := range scores {
		mean += w * g[j]
	}
	for j, w := range scores {
		g[j] = w * (g[j] - mean) * op.Scale
	}
}

// softmax replaces scores by the probabilities of scale times them.
func softmax(scores []float32, scale float32) {
	top := scores[0]
	for _, s := range scores {
		if s > top {
			top = s
		}
	}
	var sum float64
	for j, s := range scores {
		e := exp((s - top) * scale)
		scores[j], sum = e, sum+float64(e)
	}
	inverse := float32(1 / sum)
	for j := range scores {
		scores[j] *= inverse
	}
}

// exp is good to 4 parts in a million for x up to 0, and several times faster than math.Exp. What is negligible is 0.
func exp(x float32) float32 {
	if x < -20 {
		return 0
	}
	const anchor = 0x1.8p23 // adding it rounds to an integer
	t := float32(x*math.Log2E) + anchor
	r := x - (t-anchor)*math.Ln2
	return (1 + r*(1+r*(1./2+r*(1./6+r*(1./24+r*(1./120)))))) * math.Float32frombits((math.Float32bits(t)+127)<<23)
}
