package report

import "fmt"

// Duration spells a time in the unit that suits it.
func Duration(seconds float64) string {
	switch {
	case seconds >= 1:
		return fmt.Sprintf("%.2f s", seconds)
	case seconds >= 1e-3:
		return fmt.Sprintf("%.2f ms", seconds*1e3)
	}
	return fmt.Sprintf("%.2f µs", seconds*1e6)
}

// Giga spells a rate in billions.
func Giga(rate float64) string {
	if rate >= 100e9 {
		return fmt.Sprintf("%.0f", rate/1e9)
	}
	return fmt.Sprintf("%.3g", rate/1e9)
}

// figure formats a number that may not exist.
func figure(format string, v *float64) string {
	if v == nil {
		return "–"
	}
	return fmt.Sprintf(format, *v)
}
