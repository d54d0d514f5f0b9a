package shaders

import (
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
)

func TestShadersAreFresh(t *testing.T) { testenv.FreshShaders(t, ".") }
