//go:build !unix

package safetensors

// dropPages leaves it to the system to reclaim clean file pages, as there is no madvise.
func dropPages([]byte) {}
