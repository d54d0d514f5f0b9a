package gpu

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
)

// tierCheck is a run of cases on the highest tier in use, whose verdict is remembered.
type tierCheck struct {
	device *device
	end    func(verdict)
	// The first failure of each sort: in one of the tier's own shaders, a lost GPU, and one that says nothing of the tier.
	wrong, lost, unsure string
}

func (d *device) beginCheck(opts Options) *tierCheck {
	if d.tiers[0] == tierPortable {
		return &tierCheck{device: d, end: func(verdict) {}}
	}
	return &tierCheck{device: d, end: d.verdictFile(opts).begin()}
}

// run runs a case, and opens the device again if that lost it. The error is for a device that stays lost.
func (c *tierCheck) run(ctx context.Context, one conformance.Case) (conformance.Result, error) {
	d := c.device
	// Matrices that the defaults avoid are still checked, since a tuner may choose them.
	doubtful := d.DoubtfulMatrices
	d.DoubtfulMatrices = false
	r := one.Run(ctx, d)
	d.DoubtfulMatrices = doubtful
	if r.Err == nil {
		return r, nil
	}
	for name := range shaderTiers() {
		// A program that did not compile has no steps to blame.
		if len(r.Suspects) == 0 && strings.Contains(r.Err.Error(), "shader "+name+" ") {
			r.Suspects = []string{name}
		}
	}
	note := func(first *string) {
		if *first == "" {
			*first = r.Err.Error()
		}
	}
	own := d.ownShaders()
	switch {
	case errors.Is(r.Err, ir.ErrDeviceLost):
		note(&c.lost)
		return r, d.reopen()
	case errors.Is(r.Err, ir.ErrOutOfMemory) || ctx.Err() != nil || len(r.Suspects) == 0:
		note(&c.unsure)
	// Dropping this tier would not mend a lower one's kernel.
	case slices.ContainsFunc(r.Suspects, func(kernel string) bool { return slices.Contains(own, path.Base(kernel)) }):
		note(&c.wrong)
	}
	return r, nil
}

// finish remembers the verdict, and returns what is wrong with the tier. A failure holds only for program, if set.
func (c *tierCheck) finish(program string) (fault string) {
	switch {
	case c.wrong != "":
		c.end(verdict{Failure: c.wrong, Program: program})
		return c.wrong
	case c.lost != "": // another program may have caused it
		c.end(verdict{Unfinished: 1})
		return c.lost
	case c.unsure != "":
		c.end(verdict{})
		return fmt.Sprint("it could not be checked this time: ", c.unsure)
	}
	c.end(verdict{Passed: true})
	return ""
}
