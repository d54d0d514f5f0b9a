//go:build !amd64

package gguf

func (b *block) stream(dst, stored []byte) { b.streamGo(dst, stored) }
