package gpu

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
)

func openTester(t *testing.T, opts Options) *tester {
	offered(t, tierSubgroup)
	opts.Validate = testenv.Validate()
	d, err := OpenTester(0, opts)
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	return d.(*tester)
}

func failures(t *testing.T, tester *tester, tier string, cases []conformance.Case) (failed []conformance.Result) {
	check(t, tester.Test(t.Context(), tier, cases, func(r conformance.Result) {
		if r.Err != nil {
			failed = append(failed, r)
		}
	}))
	return failed
}

func TestTheTourPassesAndReachesEveryShader(t *testing.T) {
	tester := openTester(t, Options{cacheDir: t.TempDir()})
	for _, tier := range tester.Info().Tiers {
		for _, r := range failures(t, tester, tier, conformance.Tour()) {
			t.Errorf("%s: %s: %v", tier, r.Case, r.Err)
		}
	}
}

func TestAShaderThatNoCaseReachesIsAFailure(t *testing.T) {
	tester := openTester(t, Options{cacheDir: t.TempDir()})
	got := failures(t, tester, tierSubgroup, conformance.Quick(conformance.FewFloats, conformance.FusedFloats))
	if len(got) != 1 || got[0].Suspects[0] != "norm_subgroup" {
		t.Errorf("got %v", got)
	}
}

func TestASelfTestReplacesWhatIsRemembered(t *testing.T) {
	opts := Options{cacheDir: t.TempDir(), Tier: tierSubgroup}
	tester := openTester(t, opts)
	file := tester.verdictFile(opts)
	file.begin()(verdict{})
	file.write(verdict{Unfinished: 2, Began: time.Now()})

	ctx, cancel := context.WithCancel(t.Context())
	err := tester.Test(ctx, tierSubgroup, quickCases(tierSubgroup), func(conformance.Result) { cancel() })
	if !errors.Is(err, context.Canceled) || file.read().Unfinished != 2 {
		t.Errorf("cancelling gave %v and left %+v", err, file.read())
	}
	if got := failures(t, tester, tierSubgroup, quickCases(tierSubgroup)); len(got) > 0 || !file.read().Passed {
		t.Errorf("got %v, which left %+v", got, file.read())
	}

	opts = edited(t, "norm_subgroup", addsForMultiplies)
	got := failures(t, openTester(t, opts), tierSubgroup, quickCases(tierSubgroup))
	if len(got) != 2 || got[0].Suspects[0] != "norm_subgroup" || slices.Contains(listed(t, opts), tierSubgroup) {
		t.Errorf("got %v, which left the tiers %v", got, listed(t, opts))
	}
}

func TestASelfTestGoesOnAfterALoss(t *testing.T) {
	tester, cases := openTester(t, Options{cacheDir: t.TempDir()}), quickCases(tierSubgroup)
	var errs []error
	check(t, tester.Test(t.Context(), tierSubgroup, cases, func(r conformance.Result) {
		if errs = append(errs, r.Err); len(errs) == 1 {
			tester.InjectLoss()
		}
	}))
	if len(errs) != len(cases) || !errors.Is(errs[1], ir.ErrDeviceLost) || errors.Join(errs[2:]...) != nil {
		t.Errorf("got %v", errs)
	}
}

func TestAValidationMessageFailsItsCase(t *testing.T) {
	if !testenv.Validate() {
		testenv.Missing(t, "the validation layer", "run make test")
	}
	// The shader declares Float64, which no device is opened with, and does not use it.
	opts := edited(t, "norm_subgroup", func(words []uint32) []uint32 { return slices.Insert(words, spirvHeader, 2<<16|17, 10) })
	got := failures(t, openTester(t, opts), tierSubgroup, quickCases(tierSubgroup))
	if len(got) != 1 || !strings.Contains(got[0].Case, "norm") || !strings.Contains(got[0].Err.Error(), "Float64") {
		t.Errorf("got %v", got)
	}
}
