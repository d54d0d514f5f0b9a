package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/vkquant/vkquant/runtime"
)

type selftestCommand struct{}

type selftestFailure struct {
	Tier    string  `json:"tier"`
	Kernel  *string `json:"kernel"`
	Case    string  `json:"case"`
	Message string  `json:"message"`
}

func (*selftestCommand) Run(a *app) error {
	ctx, stop := interruptible()
	defer stop()
	report, err := runtime.SelfTest(ctx, runtime.Options{
		Device: cmp.Or(a.Device, "gpu"), Threads: a.Threads, Tier: a.Tier, Validate: a.Validate, ShaderDir: a.ShaderDir, Logger: a.logger(),
	}, a.steps("testing"))
	if err != nil {
		return err
	}
	if a.JSON {
		err = a.printJSON(selftestJSON(report))
	} else {
		_, err = fmt.Fprint(a.stdout, selftestText(report))
	}
	if err == nil && len(report.Failures) > 0 {
		return errDiffers
	}
	return err
}

func selftestJSON(r *runtime.SelfTestReport) map[string]any {
	orNull := func(s string) *string {
		if s == "" {
			return nil
		}
		return &s
	}
	failures := []selftestFailure{}
	for _, f := range r.Failures {
		failures = append(failures, selftestFailure{f.Tier, orNull(f.Kernel), f.Case, f.Err.Error()})
	}
	return map[string]any{
		"passed": r.Passed, "failed": len(failures), "failures": failures, "tiers": r.Device.Tiers, "best_tier": orNull(r.BestTier),
		"device": r.Device.ID, "name": r.Device.Name, "driver": orNull(r.Driver),
	}
}

func selftestText(r *runtime.SelfTestReport) string {
	var text strings.Builder
	verdict, device := "PASSED", r.Device.Name
	if len(r.Failures) > 0 {
		verdict = "FAILED"
	}
	if r.Driver != "" {
		device += ", driver " + r.Driver
	}
	fmt.Fprintf(&text, "%s: %d passed and %d failed on %s (%s)\n", verdict, r.Passed, len(r.Failures), r.Device.ID, device)
	switch {
	case len(r.Failures) == 0:
	case r.BestTier != "":
		fmt.Fprintf(&text, "Use --tier %s, the highest that passed. Please report this, with the output of selftest --json.\n", r.BestTier)
	case r.Driver != "":
		text.WriteString("No tier passed: update the driver, or use -d cpu. Please report this, with the output of selftest --json.\n")
	default:
		text.WriteString("No tier passed. Please report this, with the output of selftest --json.\n")
	}
	for _, tier := range r.Device.Tiers {
		// One broken kernel fails many cases, so only the first of each is shown.
		var first []runtime.SelfTestFailure
		counts, total := map[string]int{}, 0
		for _, f := range r.Failures {
			if f.Tier != tier {
				continue
			}
			if total++; counts[f.Kernel] == 0 {
				first = append(first, f)
			}
			counts[f.Kernel]++
		}
		if total == 0 {
			fmt.Fprintf(&text, "  %-9s passed\n", tier)
			continue
		}
		fmt.Fprintf(&text, "  %-9s %d failed\n", tier, total)
		for _, f := range first {
			fmt.Fprintf(&text, "    %s: %d failed, first %s\n      %v\n", cmp.Or(f.Kernel, "no one kernel"), counts[f.Kernel], f.Case, f.Err)
		}
	}
	return text.String()
}
