package runtime

import "github.com/vkquant/vkquant/internal/collective"

// EndJob must be the last call of a program that used TensorParallel, or mpirun takes its end for a failure and kills the
// other ranks. It waits for them. A rank that has failed skips it and exits with a failure, which ends them all.
func EndJob() error { return collective.Finalize() }
