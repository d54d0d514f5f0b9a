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

// func addAVX(m *moments, x, w []float32)
TEXT ·addAVX(SB), NOSPLIT, $0-56
	MOVQ    m+0(FP), DI
	MOVQ    x_base+8(FP), SI
	MOVQ    x_len+16(FP), CX
	MOVQ    w_base+32(FP), DX
	VMOVUPS moments_lo(DI), X0
	VMOVUPS moments_hi(DI), X1
	VMOVUPD moments_w(DI), Y2
	VMOVUPD moments_wx(DI), Y3
	VMOVUPD moments_wxx(DI), Y4
	XORQ    AX, AX

loop:
	VMOVUPS   (SI)(AX*4), X5
	VMINPS    X0, X5, X0
	VMAXPS    X1, X5, X1
	VCVTPS2PD X5, Y5
	VCVTPS2PD (DX)(AX*4), Y6
	VADDPD    Y6, Y2, Y2
	VMULPD    Y5, Y6, Y6
	VADDPD    Y6, Y3, Y3
	VMULPD    Y5, Y6, Y6
	VADDPD    Y6, Y4, Y4
	ADDQ      $4, AX
	CMPQ      AX, CX
	JLT       loop
	VMOVUPS   X0, moments_lo(DI)
	VMOVUPS   X1, moments_hi(DI)
	VMOVUPD   Y2, moments_w(DI)
	VMOVUPD   Y3, moments_wx(DI)
	VMOVUPD   Y4, moments_wxx(DI)
	VZEROUPPER
	RET

// func roundAVX(codes []int8, x []float32, mul, add, top, half float32)
TEXT ·roundAVX(SB), NOSPLIT, $0-64
	MOVQ         codes_base+0(FP), DI
	MOVQ         x_base+24(FP), SI
	MOVQ         x_len+32(FP), CX
	VBROADCASTSS mul+48(FP), Y0
	VBROADCASTSS add+52(FP), Y1
	VBROADCASTSS top+56(FP), Y2
	VBROADCASTSS half+60(FP), Y4
	VXORPS       Y3, Y3, Y3
	XORQ         AX, AX

loop:
	VMULPS       (SI)(AX*4), Y0, Y5
	VADDPS       Y1, Y5, Y5
	VMAXPS       Y3, Y5, Y5 // a NaN becomes 0
	VMINPS       Y2, Y5, Y5
	VROUNDPS     $8, Y5, Y5
	VSUBPS       Y4, Y5, Y5
	VCVTTPS2DQ   Y5, Y5
	VEXTRACTF128 $1, Y5, X6
	VPACKSSDW    X6, X5, X5
	VPACKSSWB    X5, X5, X5
	VMOVQ        X5, (DI)(AX*1)
	ADDQ         $8, AX
	CMPQ         AX, CX
	JLT          loop
	VZEROUPPER
	RET
