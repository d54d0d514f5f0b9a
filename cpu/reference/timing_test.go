package reference_test

import (
	"testing"

	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/conformance/conformancetest"
)

func TestTiming(t *testing.T) {
	device := reference.New()
	defer device.Close()
	conformancetest.Timing(t, device)
}
