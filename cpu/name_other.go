package cpu

import "runtime"

func processorName() string { return runtime.GOARCH + " processor" }
