// Package report draws comparisons and profiles as self-contained web pages.
package report

import (
	"errors"
	"io"

	"github.com/vkquant/vkquant/runtime"
)

// Subject is what was compared or profiled. Scheme may be empty.
type Subject struct{ Model, Scheme string }

// Comparison writes the page for a comparison.
func Comparison(io.Writer, Subject, *runtime.Comparison) error { return errors.ErrUnsupported }

// Profile writes the page for a profile.
func Profile(io.Writer, Subject, *runtime.Profile) error { return errors.ErrUnsupported }
