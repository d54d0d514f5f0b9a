package calibrate

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// Use is what errors cost in one use of a matrix. If they are independent, they add to the KL divergence about
// Σ Rows[i] × Cols[j] × e[i][j]². Cols sums to 1.
type Use struct{ Rows, Cols []float32 }

// Sensitivity has the uses of each original, by name: a tied table has two.
type Sensitivity map[string][]Use

// Squares returns how much each column of a matrix counts, over all its uses.
func (s Sensitivity) Squares(name string) (squares []float32) {
	for _, use := range s[name] {
		if squares == nil {
			squares = make([]float32, len(use.Cols))
		}
		total := sum(use.Rows)
		for j, c := range use.Cols {
			squares[j] += total * c
		}
	}
	return squares
}

func sum(values []float32) float32 {
	var total float64
	for _, v := range values {
		total += float64(v)
	}
	return float32(total)
}

// logitsHeld bounds the logits that are in memory at once.
const logitsHeld = 1 << 25

// Measure returns each original's sensitivity, from the Fisher information of the model's own predictions: it sends noise
// with the covariance of their gradient back through the graph. If compensated, errors are taken to be GPTQ's.
//
// It keeps the residual stream from a forward pass, and computes each layer's other values again on the way back.
func Measure(ctx context.Context, job Job, compensated bool) (Sensitivity, error) {
	m := measurer{pass: newPass(ctx, job), compensated: compensated, grads: map[*ir.Node]matrix{}, found: map[*ir.Node]*Use{}}
	steps := m.steps()
	split := slices.IndexFunc(steps, is[ir.Gather])
	body, gather, head := steps[:split], steps[split], steps[split+1:]
	total := 5 * len(body) // the way back costs three times as much, and the head as much again
	m.forward(body, func(n *ir.Node) bool { return is[ir.Add](n) || is[ir.Embedding](n) }, func(i int, n *ir.Node) {
		m.Progress(i, total)
		m.value(n)
	})

	// The head's input is small and its logits are not, so it takes a few tokens at a time.
	last := origin(gather.Inputs[0])
	m.grads[last] = newMatrix(m.tokens(), last.Type.Width().Size)
	if at := slices.IndexFunc(head, m.quantizes); at >= 0 && compensated && m.err == nil {
		m.costs(head[at])
	}
	tokens := max(logitsHeld/m.logits.Type.Width().Size, 1)
	for lo := 0; lo < m.tokens() && m.err == nil; lo += tokens {
		m.Progress(len(body)+len(body)*lo/m.tokens(), total)
		m.scored.lo, m.scored.hi = lo, min(lo+tokens, m.tokens())
		for _, n := range steps[split:] {
			delete(m.values, n)
		}
		m.grads[m.logits] = noise(m.value(m.logits), lo)
		m.back(head, true, func(int) {})
		m.grads[last].band(lo, m.scored.hi).set(m.grads[gather])
		delete(m.grads, gather)
	}
	m.back(body, false, func(i int) { m.Progress(total-3*i, total) })
	return m.result(steps)
}

type measurer struct {
	*pass
	compensated bool
	grads       map[*ir.Node]matrix
	// found has sums over the text, by the node that uses a matrix.
	found map[*ir.Node]*Use
	// What GPTQ's errors cost in each column of the last input asked about.
	costed     *ir.Node
	inputCosts []float32
}

// noise replaces logits by √p ε − p Σ √p ε, for random signs ε. That has the covariance of a sampled token's gradient,
// with less variance.
func noise(logits matrix, firstToken int) matrix {
	eachRow(logits, func(i int, row []float32) {
		softmax(row, 1)
		random := rand.NewPCG(uint64(firstToken+i), 1)
		var signs uint64
		var total float32
		for j, p := range row {
			if signs >>= 1; j%64 == 0 {
				signs = random.Uint64()
			}
			row[j] = math.Float32frombits(math.Float32bits(float32(math.Sqrt(float64(p)))) | uint32(signs)<<31)
			total += row[j]
		}
		for j, root := range row {
			row[j] -= root * root * total
		}
	})
	return logits
}

// back takes gradients through steps from the last, and frees what it has passed.
func (m *measurer) back(steps []*ir.Node, inHead bool, progress func(left int)) {
	for i, n := range slices.Backward(steps) {
		g, reached := m.grads[n]
		delete(m.grads, n)
		delete(m.values, n)
		if progress(i); !reached || m.err != nil {
			continue
		}
		if m.quantizes(n) {
			m.noteLinear(n, g, inHead)
		} else if is[ir.Embedding](n) && m.Originals[n.Inputs[0].Name] != nil {
			m.noteLookup(n, g)
		}
		for j, dx := range m.backward(n, g) {
			if in := operands(n)[j]; m.grads[in].rows > 0 && dx.rows > 0 {
				m.grads[in].add(dx, 1)
			} else if dx.rows > 0 {
				m.grads[in] = dx
			}
		}
	}
}

func (m *measurer) use(n, param *ir.Node) *Use {
	if m.found[n] == nil {
		m.found[n] = &Use{make([]float32, param.Type.Shape[0].Size), make([]float32, param.Type.Shape[1].Size)}
	}
	return m.found[n]
}

// addSquares adds the squares of rows of a weight's gradient.
func (u *Use) addSquares(row int, gradient []float32) {
	var total float32
	cols := u.Cols[:len(gradient)]
	for j, v := range gradient {
		cols[j], total = cols[j]+v*v, total+v*v
	}
	u.Rows[row] += total
}

func (m *measurer) noteLookup(n *ir.Node, g matrix) {
	use := m.use(n, n.Inputs[0])
	for t, id := range m.inputs[n.Inputs[1].Name] {
		use.addSquares(int(id), g.row(t))
	}
}

func (m *measurer) noteLinear(n *ir.Node, g matrix, inHead bool) {
	use, x := m.use(n, n.Inputs[1]), m.value(n.Inputs[0])
	if !m.compensated && !inHead {
		// Attention adds up the errors of a sequence's tokens, which share their weights, so the sum comes before the square.
		for s := range m.Text {
			lo, hi := m.starts[s], m.starts[s+1]
			m.products(g.band(lo, hi).transposed(), x.band(lo, hi).transposed(), func(first int, part matrix) {
				for i := range part.rows {
					use.addSquares(first+i, part.row(i))
				}
			})
		}
		return
	}
	// GPTQ removes the errors that tokens share, and after the head nothing mixes tokens.
	if m.compensated {
		copy(use.Cols, m.costs(n))
	}
	size := sum(use.Cols)
	for t := range g.rows {
		if !m.compensated {
			size = squaredNorm(x.row(t))
			weight := squaredNorm(g.row(t))
			for j, v := range x.row(t) {
				use.Cols[j] += weight * v * v
			}
		}
		for i, v := range g.row(t) {
			use.Rows[i] += size * v * v
		}
	}
}

func squaredNorm(values []float32) (total float32) {
	for _, v := range values {
		total += v * v
	}
	return total
}

func (m *measurer) costs(linear *ir.Node) []float32 {
	if x := origin(linear.Inputs[0]); x != m.costed {
		m.costed, m.inputCosts = x, m.hessian(m.value(x), m.damping(linear)).costs
	}
	return m.inputCosts
}

func (m *measurer) result(steps []*ir.Node) (Sensitivity, error) {
	s := Sensitivity{}
	for _, n := range steps {
		use := m.found[n]
		if use == nil || m.err != nil {
			continue
		}
		total := sum(use.Cols)
		if !(total+sum(use.Rows) < math.MaxFloat32) {
			return nil, fmt.Errorf("%s: its gradient is not finite on the calibration text, so a weight is damaged", n.Name)
		}
		for j := range use.Cols {
			use.Cols[j] /= max(total, 1e-30)
		}
		for i := range use.Rows {
			use.Rows[i] /= float32(2 * m.tokens())
		}
		name := n.Inputs[0].Name
		if is[ir.Linear](n) {
			name = n.Inputs[1].Name
		}
		s[name] = append(s[name], *use)
	}
	return s, m.err
}
