package conformance

func (s *suite) fused() {}

func (s *suite) fusedProbe(Probe) {}

func (s *suite) fusedTour() {}
