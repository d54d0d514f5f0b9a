package pool

// relax tells the processor that this is a spin loop, so that it favours the core's other thread.
func relax()
