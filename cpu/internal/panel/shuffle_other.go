//go:build !amd64

package panel

func interleave(dst, src []byte, lanes, size int) { interleaveGo(dst, src, lanes, size, 0) }

func regroup(blocks []byte, bits int, flip byte) { regroupGo(blocks, bits, flip) }
