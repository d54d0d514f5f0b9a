//go:build !amd64 && !(darwin && arm64)

package processor

func brand() string { return "" }
