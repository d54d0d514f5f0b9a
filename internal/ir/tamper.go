package ir

import "context"

type tamperKey struct{}

// WithTampering is for tests. A comparison under the context calls tamper after each step, before it looks at the result.
func WithTampering(ctx context.Context, tamper func(*Step, Probe) error) context.Context {
	return context.WithValue(ctx, tamperKey{}, tamper)
}

// Tamper calls the function that WithTampering set, if any.
func Tamper(ctx context.Context, s *Step, probe Probe) error {
	if tamper, ok := ctx.Value(tamperKey{}).(func(*Step, Probe) error); ok {
		return tamper(s, probe)
	}
	return nil
}
