package model

import "math"

// distribution is the softmax of a row of logits, in float64.
type distribution struct {
	logits []float32
	best   int     // the first of the largest
	logSum float64 // log Σ exp(logit)
}

func softmax(logits []float32) distribution {
	best, sum := argMax(logits), 0.0
	top := float64(logits[best])
	for _, x := range logits {
		sum += math.Exp(float64(x) - top)
	}
	return distribution{logits, best, top + math.Log(sum)}
}

func argMax(logits []float32) (best int) {
	top := logits[0]
	for i, x := range logits {
		if x > top {
			best, top = i, x
		}
	}
	return best
}

// loss returns −log p(id).
func (d distribution) loss(id int) float64 { return d.logSum - float64(d.logits[id]) }

// meanAndError returns the mean and its standard error, s/√n, which is NaN for one value.
func meanAndError(values []float64) (mean, stdErr float64) {
	var squares float64
	for _, v := range values {
		mean += v
	}
	n := float64(len(values))
	mean /= n
	for _, v := range values {
		squares += (v - mean) * (v - mean)
	}
	return mean, math.Sqrt(squares / (n - 1) / n)
}

// perplexity returns exp(mean loss), and its standard error to first order.
func perplexity(losses []float64) (value, stdErr float64) {
	mean, stdErr := meanAndError(losses)
	value = math.Exp(mean)
	return value, value * stdErr
}
