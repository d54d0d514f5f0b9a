package kernel

const (
	// PeakFloats is the multiply-adds in a round of PeakFloat.
	PeakFloats = 96
	// PeakInts is those in a round of PeakInt.
	PeakInts = 384
	// PeakRounds keeps their counts within a 16-bit lane.
	PeakRounds = 8192
	// PeakWords is how many words PeakRead takes at once.
	PeakWords = 16
)

// peakFloat multiplies the sums themselves, since the compiler would share a product of two constants among them.
func peakFloat(rounds, one int) int {
	a := float32(one)
	var s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11 float32
	for range rounds * PeakFloats / 12 {
		s0, s1, s2, s3 = float32(s0*a)+a, float32(s1*a)+a, float32(s2*a)+a, float32(s3*a)+a
		s4, s5, s6, s7 = float32(s4*a)+a, float32(s5*a)+a, float32(s6*a)+a, float32(s7*a)+a
		s8, s9, s10, s11 = float32(s8*a)+a, float32(s9*a)+a, float32(s10*a)+a, float32(s11*a)+a
	}
	return int(s0 + s1 + s2 + s3 + s4 + s5 + s6 + s7 + s8 + s9 + s10 + s11)
}

// peakInt counts two products for each 64-bit one, in its halves, as narrowBlock does.
func peakInt(rounds, one int) int {
	a, b := uint64(one), uint64(one)<<32|uint64(one)
	var s0, s1, s2, s3, s4, s5, s6, s7 uint64
	for range rounds * PeakInts / 16 {
		s0, s1, s2, s3 = s0*a+b, s1*a+b, s2*a+b, s3*a+b
		s4, s5, s6, s7 = s4*a+b, s5*a+b, s6*a+b, s7*a+b
	}
	total := s0 + s1 + s2 + s3 + s4 + s5 + s6 + s7
	return int(total>>32) + int(uint32(total))
}

func peakRead(data []uint64) uint64 {
	var s0, s1 uint64
	for ; len(data) >= 8; data = data[8:] {
		s0 += data[0] + data[1] + data[2] + data[3]
		s1 += data[4] + data[5] + data[6] + data[7]
	}
	return s0 + s1
}
