//go:build !amd64

package gguf

func (b *block) stream(dst, stored []byte) { b.streamGo(dst, stored) }

func splitQ80(data, scales, stored []byte) { splitQ80Go(data, scales, stored) }
