package main

import (
	"fmt"
	"slices"
	"strconv"
)

// samples holds one figure from each round.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// String gives the median, and the range if there was more than one round.
func (s samples) String() string {
	if len(s) == 1 {
		return figure(s[0])
	}
	return fmt.Sprintf("%s (%s–%s)", figure(s.median()), figure(slices.Min(s)), figure(slices.Max(s)))
}

func figure(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'f', 1, 64)
}

// contender is a program that gives the same number of figures each time that it runs.
type contender struct {
	name string
	run  func() ([]float64, error)
}

// interleave returns the samples of each contender's figures. Every other round runs backwards, so that a drift in the
// machine's speed favours none.
func (b *bench) interleave(title string, rounds int, contenders ...contender) ([][]samples, error) {
	results := make([][]samples, len(contenders))
	for round := range rounds {
		for i := range contenders {
			if round%2 == 1 {
				i = len(contenders) - 1 - i
			}
			figures, err := contenders[i].run()
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(b.log, "  %s, round %d, %s: %.1f\n", title, round+1, contenders[i].name, figures)
			if round == 0 {
				results[i] = make([]samples, len(figures))
			}
			for j, v := range figures {
				results[i][j] = append(results[i][j], v)
			}
		}
	}
	return results, nil
}
