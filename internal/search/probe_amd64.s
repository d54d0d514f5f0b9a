#include "go_asm.h"
#include "textflag.h"

// func runAVX(p *probe, x, w []float32, top float32)
// Each grid has a lane, so nothing is added across lanes and the order of summation is that of runGo.
TEXT ·runAVX(SB), NOSPLIT, $0-60
	MOVQ         p+0(FP), DI
	MOVQ         x_base+8(FP), SI
	MOVQ         x_len+16(FP), CX
	MOVQ         w_base+32(FP), DX
	VBROADCASTSS top+56(FP), Y2
	VMOVUPS      probe_mul(DI), Y0
	VMOVUPS      probe_add(DI), Y1
	VXORPS       Y3, Y3, Y3
	VXORPS       Y4, Y4, Y4
	VXORPS       Y5, Y5, Y5
	VXORPS       Y6, Y6, Y6
	XORQ         AX, AX
	JMP          test

loop:
	VBROADCASTSS (SI)(AX*4), Y7
	VBROADCASTSS (DX)(AX*4), Y8
	VMULPS       Y0, Y7, Y9
	VADDPS       Y1, Y9, Y9     // t
	VMAXPS       Y3, Y9, Y10
	VMINPS       Y2, Y10, Y10
	VROUNDPS     $8, Y10, Y10   // q
	VSUBPS       Y10, Y9, Y9    // r
	VMULPS       Y9, Y8, Y8     // w r
	VADDPS       Y8, Y4, Y4
	VMULPS       Y7, Y8, Y7
	VADDPS       Y7, Y5, Y5
	VMULPS       Y9, Y8, Y9
	VADDPS       Y9, Y6, Y6
	INCQ         AX

test:
	CMPQ    AX, CX
	JLT     loop
	VMOVUPS Y4, probe_r(DI)
	VMOVUPS Y5, probe_rx(DI)
	VMOVUPS Y6, probe_rr(DI)
	VZEROUPPER
	RET
