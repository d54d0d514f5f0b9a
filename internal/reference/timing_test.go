package reference_test

import (
	"testing"

	"github.com/vkquant/vkquant/internal/conformance/conformancetest"
	"github.com/vkquant/vkquant/internal/reference"
)

func TestTiming(t *testing.T) {
	device := reference.New()
	defer device.Close()
	conformancetest.Timing(t, device)
}
