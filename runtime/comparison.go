package runtime

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/measure"
)

// Comparison is a device's numerics, node by node. docs/comparing.md explains the figures.
type Comparison struct {
	// OK says that every kernel's own error was within its bound. Drift and quantization never fail a comparison.
	OK bool `json:"ok"`
	// FirstFailure names the node that failed first, and is empty if none did.
	FirstFailure string `json:"first_failure"`
	// Device and DeviceName are the ID and Name of its Info. Against is where drift was measured from.
	Device     string `json:"device"`
	DeviceName string `json:"device_name"`
	Against    string `json:"against"`
	// Nodes lists the nodes that ran, in the graph's order. Each one's figures cover all runs.
	Nodes []NodeComparison `json:"nodes"`
	// Case is the first kernel that failed, with its inputs, cut as small as it can be and still fail.
	// It is nil if no one kernel did.
	Case *Case `json:"-"`
}

// NodeComparison is one node's errors. A figure that does not exist is nil.
type NodeComparison struct {
	Name string `json:"name"`
	Op   string `json:"op"`
	// Kernel is the one that failed, or else the one that came nearest its bound. Kernels lists all that ran the node.
	Kernel  string   `json:"kernel"`
	Kernels []string `json:"kernels"`
	// Fused lists the nodes of the dispatch that this one was part of, whose result and figures it shares, all but
	// the quantization error. A node that passes unfused when its dispatch failed has its own error from that run.
	Fused []string `json:"fused,omitempty"`
	OK    bool     `json:"ok"`
	// Failure says what was wrong.
	Failure string `json:"failure,omitempty"`

	// OwnSQNR is against the reference on the device's own inputs. DriftSQNR is against a whole run on the reference
	// or the CPU, and QuantizationSQNR is that run against the unquantized graph. They are in dB, within ±300.
	OwnSQNR          *float64 `json:"own_sqnr_db"`
	DriftSQNR        *float64 `json:"drift_sqnr_db"`
	QuantizationSQNR *float64 `json:"quantization_sqnr_db"`
	// MaxAbsError and MaxULPError are the greatest own errors, the second in steps of f32.
	MaxAbsError *float64 `json:"max_abs_error"`
	MaxULPError *float64 `json:"max_ulp_error"`
	// DriftMaxAbsError and QuantizationMaxAbsError are the greatest errors of the other two kinds.
	DriftMaxAbsError        *float64 `json:"drift_max_abs_error"`
	QuantizationMaxAbsError *float64 `json:"quantization_max_abs_error"`
	// BoundShare is the own error of the finite elements as a share of its bound: above 1 it fails.
	BoundShare float64 `json:"bound_share"`
	// BitExact says that the own error is no bit at all.
	BitExact bool `json:"bit_exact"`
	// NaNs and Infs count those among the device's values.
	NaNs int64 `json:"nan_count"`
	Infs int64 `json:"inf_count"`
	// Histogram counts the device's finite values by size.
	Histogram Histogram `json:"histogram"`
}

// Histogram counts values by their power of two: Counts[i] have a magnitude from 2^(LeastExponent+i) up to twice that.
type Histogram struct {
	Zeros         int64   `json:"zeros"`
	LeastExponent int     `json:"least_exponent"`
	Counts        []int64 `json:"counts"`
}

// tally gathers a node's figures over the runs.
type tally struct {
	own, drift, quantization measure.Deviation
	values                   measure.Census
	kernel                   string
	kernels, fused           []string
	share                    float64
	inexact                  bool
	failure                  string
	cleared                  *tally // of the unfused run in which the node passed, when its dispatch failed
}

// ran notes a dispatch that the node was part of, and the share of its bound that the result used.
func (t *tally) ran(s *ir.Step, share float64) {
	if !slices.Contains(t.kernels, s.Kernel) {
		t.kernels = append(t.kernels, s.Kernel)
	}
	if len(s.Origins) > 1 {
		t.fused = s.Origins
	}
	if t.failure == "" && (t.kernel == "" || share > t.share) {
		t.kernel = s.Kernel
	}
	t.share = max(t.share, min(share, math.MaxFloat32))
}

func (t *tally) report(n *ir.Node) NodeComparison {
	least, counts := t.values.Binades()
	if t.cleared != nil && t.failure == "" {
		t.own, t.share, t.inexact = t.cleared.own, t.cleared.share, t.cleared.inexact
	}
	return NodeComparison{
		Name: n.Name, Op: ir.Kind(n.Op), Kernel: t.kernel, Kernels: t.kernels, Fused: slices.Clone(t.fused), OK: t.failure == "", Failure: t.failure,
		OwnSQNR: t.own.SQNR(), DriftSQNR: t.drift.SQNR(), QuantizationSQNR: t.quantization.SQNR(),
		MaxAbsError: t.own.Greatest(), MaxULPError: t.own.GreatestULP(),
		DriftMaxAbsError: t.drift.Greatest(), QuantizationMaxAbsError: t.quantization.Greatest(),
		BoundShare: t.share, BitExact: !t.inexact, NaNs: t.values.NaNs, Infs: t.values.Infs,
		Histogram: Histogram{Zeros: t.values.Zeros, LeastExponent: least, Counts: counts},
	}
}
