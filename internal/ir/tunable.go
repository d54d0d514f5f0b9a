package ir

// Picker returns which of the named variants does a piece of work, for the step that does it. The first is the default.
// Steps with the same work are served best by the same variant.
type Picker func(s *Step, work string, names []string) int

// Choice is the variant that is to do a work, or "" if none is right.
type Choice struct {
	Work, Variant string
	// Untried lists the variants that there was no time for. An earlier choice among them stands.
	Untried []string
}

// Tunable is a Device whose kernels have variants, and which remembers the best between runs.
type Tunable interface {
	// Force makes later compilations ask pick, or if that is nil, use what is remembered.
	Force(pick Picker)
	// Remember adds to what is remembered.
	Remember(choices []Choice) error
	// Forget drops all choices, and the compiled code that is kept between runs.
	Forget() error
}
