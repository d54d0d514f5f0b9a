package runtime

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
)

// SelfTestReport is what SelfTest found.
type SelfTestReport struct {
	// Device's Tiers are those that were tested.
	Device Info
	// Driver names a GPU's driver and its version.
	Driver string
	// Passed counts the cases that passed, once for each tier.
	Passed   int
	Failures []SelfTestFailure
	// BestTier is the fastest value of Options.Tier under which nothing failed, or "" if there is none.
	BestTier string
}

// SelfTestFailure is a case that failed under a tier. Names of kernels and cases may change between releases.
type SelfTestFailure struct {
	Tier string
	// Kernel is the kernel at fault, or several joined by commas if the failure is of a whole program. It may be empty.
	Kernel string
	Case   string
	// Err gives the first wrong element, or whatever else went wrong.
	Err error
}

// SelfTest runs every kernel of the device that opts chooses against the reference, under each tier from opts.Tier
// down. It includes the tiers of a GPU that were dropped at first use, and replaces what is remembered of them.
//
// Wrong results, shaders that do not compile, a lost GPU and validation messages are failures in the report.
// An error means that the device did not open, or that ctx ended. Progress, if not nil, is called after each case.
func SelfTest(ctx context.Context, opts Options, progress func(done, total int)) (*SelfTestReport, error) {
	if ctx == nil {
		return nil, errNilContext
	}
	if err := opts.check(); err != nil {
		return nil, err
	}
	if opts.TensorParallel || opts.GPULayers > 0 || len(names(opts.Device)) > 1 {
		return nil, errors.New("a self-test takes one device at a time")
	}
	b := newBackends(opts, nil)
	b.openGPU = func(index int) (ir.Device, error) { return gpu.OpenTester(index, opts.vulkan()) }
	d, err := open(opts, b)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	if t, ok := d.inner.(tester); ok {
		return selfTest(ctx, t, d.Info(), conformance.Tour(), progress)
	}
	// Nothing is compiled here, so there is time for the whole sample that the tests run.
	opts.Device = d.info.ID
	return selfTest(ctx, hostTester{opts}, d.Info(), conformance.Suite(conformance.Options{BatchInvariant: true}), progress)
}

// tester runs cases on a device, a tier at a time. An error from Test means that it could not go on with that tier.
type tester interface {
	Driver() string
	Test(ctx context.Context, tier string, cases []conformance.Case, report func(conformance.Result)) error
	Close() error
}

func selfTest(ctx context.Context, t tester, info Info, cases []conformance.Case, progress func(done, total int)) (*SelfTestReport, error) {
	report := &SelfTestReport{Device: info, Driver: t.Driver()}
	// From the lowest tier up, so that a crash is not laid to a tier above the one that causes it.
	for i := range info.Tiers {
		tier, before, done := info.Tiers[len(info.Tiers)-1-i], len(report.Failures), 0
		note := func(r conformance.Result) {
			if r.Err == nil {
				report.Passed++
			} else {
				report.Failures = append(report.Failures, SelfTestFailure{tier, strings.Join(r.Suspects, ", "), r.Case, r.Err})
			}
			if done++; progress != nil && done <= len(cases) {
				progress(i*len(cases)+done, len(info.Tiers)*len(cases))
			}
		}
		err := t.Test(ctx, tier, cases, note)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			note(conformance.Result{Case: "the remaining cases", Err: err})
		}
		if done < len(cases) && progress != nil {
			progress((i+1)*len(cases), len(info.Tiers)*len(cases))
		}
		if tier == info.Tiers[0] {
			if err := t.Close(); err != nil {
				note(conformance.Result{Case: "closing the device", Err: err})
			}
		}
		if len(report.Failures) == before {
			report.BestTier = tier
		}
	}
	slices.SortStableFunc(report.Failures, func(a, b SelfTestFailure) int {
		return slices.Index(info.Tiers, a.Tier) - slices.Index(info.Tiers, b.Tier)
	})
	return report, nil
}

// hostTester tests the CPU or the reference, which are cheap to open for each tier.
type hostTester struct{ opts Options }

func (hostTester) Driver() string { return "" }
func (hostTester) Close() error   { return nil }

func (h hostTester) Test(ctx context.Context, tier string, cases []conformance.Case, report func(conformance.Result)) error {
	h.opts.Tier = tier
	device, _, err := newBackends(h.opts, nil).open(h.opts.Device)
	if err != nil {
		return err
	}
	for _, c := range cases {
		r := c.Run(ctx, device)
		if ctx.Err() != nil {
			break
		}
		report(r)
	}
	return device.Close()
}
