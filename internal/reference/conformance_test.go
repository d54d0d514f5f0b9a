package reference_test

import (
	"testing"

	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/conformance/conformancetest"
	"github.com/vkquant/vkquant/internal/reference"
)

// Against itself the reference passes trivially, but the known faults have right values of their own.
func TestConformance(t *testing.T) {
	device := reference.New()
	defer device.Close()
	conformancetest.Run(t, device, conformance.Options{Variants: 8, BatchInvariant: true})
}
