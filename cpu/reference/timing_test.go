package reference_test

import (
	"testing"

	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/conformance"
)

func TestTiming(t *testing.T) {
	device := reference.New()
	defer device.Close()
	conformance.Timing(t, device)
}
