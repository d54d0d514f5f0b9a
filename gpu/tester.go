package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
)

// tester is a device opened for a self-test, with no first-use check and so with every tier that the driver offers.
// Its tiers share their pipelines. It serves one goroutine.
type tester struct {
	*device
	opts Options

	heard    sync.Mutex
	messages []string // from the validation layer
}

// OpenTester is Open for package runtime's self-test.
func OpenTester(index int, opts Options) (_ ir.Device, err error) {
	t := &tester{opts: opts}
	opts.onMessage = func(message string) {
		t.heard.Lock()
		defer t.heard.Unlock()
		t.messages = append(t.messages, message)
	}
	if t.device, err = openUnchecked(index, opts); err != nil {
		return nil, err
	}
	return t, nil
}

// Driver names the driver and its version.
func (t *tester) Driver() string { return strings.TrimSpace(t.DriverName + " " + t.DriverVersion) }

// complaint returns the first of the validation layer's messages since the last call.
func (t *tester) complaint() (err error) {
	t.heard.Lock()
	defer t.heard.Unlock()
	if len(t.messages) > 0 {
		err = errors.New("Vulkan validation: " + t.messages[0])
	}
	t.messages = nil
	return err
}

// Test runs cases as the device would with that tier forced, and replaces what is remembered of the tier.
// It reports each case, then a failure for each of the tier's shaders that none of them reached.
// An error means that it could not go on.
func (t *tester) Test(ctx context.Context, tier string, cases []conformance.Case, report func(conformance.Result)) (err error) {
	if t.tiers, err = allowedTiers(&t.Adapter, tier); err != nil {
		return err
	}
	if tier == tierFloat8 { // few cards have it, so its cases are in no general list
		cases = slices.Concat(cases, quickCases(tier))
	}
	clear(t.spirv) // it will then hold the shaders that these cases launch
	c := t.beginCheck(t.opts)
	defer c.finish("")
	failed := false
	for _, one := range cases {
		r, err := c.run(ctx, one)
		if ctx.Err() != nil {
			c.unsure = "it was interrupted"
			return ctx.Err()
		}
		r.Err = cmp.Or(r.Err, t.complaint())
		failed = failed || r.Err != nil
		if report(r); err != nil {
			return err
		}
	}
	for _, name := range t.ownShaders() {
		// A case that failed may have stopped short of a shader.
		if t.spirv[name] == nil && !failed {
			report(conformance.Result{Case: "coverage", Suspects: []string{name}, Err: fmt.Errorf("no case ran the shader %s", name)})
		}
	}
	return nil
}

// Close also reports what the validation layer says of the closing.
func (t *tester) Close() error { return cmp.Or(t.device.Close(), t.complaint()) }
