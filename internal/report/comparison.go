package report

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/vkquant/vkquant/runtime"
)

// Comparison writes the page for a comparison.
func Comparison(w io.Writer, of Subject, c *runtime.Comparison) error {
	if c == nil {
		return errors.New("there is no comparison to report")
	}
	return page{
		kind: "compare", scripts: []string{"depth.js", "histogram.js", "compare.js"},
		summary: newVerdict(c), data: comparisonData{Nodes: c.Nodes, Picked: firstToShow(c)},
	}.write(w, of)
}

type comparisonData struct {
	Nodes  []runtime.NodeComparison `json:"nodes,omitempty"`
	Picked int                      `json:"picked"`
}

// verdict heads the page. A node is nil if there is no such one.
type verdict struct {
	*runtime.Comparison
	Failures                 int
	Failed, NotFinite, Final *runtime.NodeComparison
}

func newVerdict(c *runtime.Comparison) verdict {
	v := verdict{Comparison: c}
	for i := range c.Nodes {
		n := &c.Nodes[i]
		if !n.OK {
			v.Failures++
		}
		if !c.OK && n.Name == c.FirstFailure {
			v.Failed = n
		}
		if v.NotFinite == nil && n.NaNs+n.Infs > 0 {
			v.NotFinite = n
		}
		if n.Op != "ArgMax" { // the error of an index means nothing
			v.Final = n
		}
	}
	return v
}

// firstToShow returns the index of the first failure, or else of the node with the most error of its own.
// Quantization breaks ties, since a device may be exact throughout.
func firstToShow(c *runtime.Comparison) (worst int) {
	if i := slices.IndexFunc(c.Nodes, func(n runtime.NodeComparison) bool { return n.Name == c.FirstFailure }); i >= 0 && !c.OK {
		return i
	}
	unknown := new(math.Inf(1))
	order := func(a, b *float64) int { return cmp.Compare(*cmp.Or(a, unknown), *cmp.Or(b, unknown)) }
	for i, n := range c.Nodes {
		if cmp.Or(order(n.OwnSQNR, c.Nodes[worst].OwnSQNR), order(n.QuantizationSQNR, c.Nodes[worst].QuantizationSQNR)) < 0 {
			worst = i
		}
	}
	return worst
}
