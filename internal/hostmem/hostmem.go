// Package hostmem tells how much memory the process can still get.
package hostmem

// Available returns the bytes that the process can take without swapping or passing a limit, or 0 if unknown.
func Available() int64 { return available() }
