package processor

import (
	"strings"

	"golang.org/x/sys/cpu"

	"github.com/vkquant/vkquant/internal/codec"
)

// HasAVX2 reports whether AVX2, FMA and F16C can all be used.
func HasAVX2() bool {
	const f16c = 1 << 29
	var registers [4]uint32
	cpuid(1, &registers)
	return cpu.X86.HasAVX2 && cpu.X86.HasFMA && registers[2]&f16c != 0
}

// HasVNNI reports whether AVX-512 can be used, with its byte instructions and dot products.
func HasVNNI() bool {
	return cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512VNNI
}

func brand() string {
	const extended = 0x80000000
	var registers [4]uint32
	if cpuid(extended, &registers); registers[0] < extended+4 {
		return ""
	}
	var text []byte
	for leaf := range uint32(3) {
		cpuid(extended+2+leaf, &registers)
		text = append(text, codec.Bytes(registers[:])...)
	}
	return strings.TrimRight(string(text), "\x00")
}

//go:noescape
func cpuid(leaf uint32, registers *[4]uint32)

// Relax marks a spin loop, so that the core favours its other thread.
func Relax()
