//go:build novulkan || !linux || !(amd64 || arm64)

package collective

import "errors"

func startMPI() (*group, error) {
	return nil, errors.New("this program was built without MPI; build it without -tags novulkan, for 64-bit Linux")
}
