#include "go_asm.h"
#include "textflag.h"

#define LOW (block_codes+codes_low)
#define HIGH (block_codes+codes_high)

// This gives each eight bytes a copy of one byte of a word.
DATA copies<>+0(SB)/8, $0x0000000000000000
DATA copies<>+8(SB)/8, $0x0101010101010101
DATA copies<>+16(SB)/8, $0x0202020202020202
DATA copies<>+24(SB)/8, $0x0303030303030303
GLOBL copies<>(SB), RODATA|NOPTR, $32

#define SPLAT(broadcast, x, y) \
	VMOVQ     AX, x \
	broadcast x, y

// MASK gives the low CX bits of each byte.
#define MASK(x, y) \
	MOVQ $1, AX \
	SHLQ CX, AX \
	DECQ AX     \
	SPLAT(VPBROADCASTB, x, y)

// SQUEEZE closes up the 32 codes of Y0 in pairs, fours, eights and sixteens, and appends them to DI.
#define SQUEEZE \
	VPXOR        Y15, Y0, Y0       \
	VPMADDUBSW   Y14, Y0, Y0       \
	VPMADDWD     Y13, Y0, Y0       \
	VPSRLQ       $32, Y0, Y1       \
	VPSLLVQ      Y12, Y1, Y1       \
	VPBLENDD     $0xAA, Y10, Y0, Y0 \
	VPOR         Y1, Y0, Y0        \
	VPSHUFB      Y11, Y0, Y0       \
	VMOVDQU      X0, (DI)          \
	VEXTRACTI128 $1, Y0, (DI)(R8*2) \
	LEAQ         (DI)(R8*4), DI

// SQUEEZE4 is the same for codes of four bits, whose pairs are whole bytes.
#define SQUEEZE4 \
	VPXOR      Y15, Y0, Y0   \
	VPMADDUBSW Y14, Y0, Y0   \
	VPACKUSWB  Y0, Y0, Y0    \
	VPERMQ     $0x08, Y0, Y0 \
	VMOVDQU    X0, (DI)      \
	ADDQ       $16, DI

#define NIBBLES \
	VBROADCASTI128 (SI)(R10*1), Y0 \
	VPSRLVD        Y6, Y0, Y0      \
	VPAND          Y9, Y0, Y0

// FIELD gives the bits of run R12 in a plane.
#define FIELD(plane, mask, y) \
	MOVL         (plane+plane_runs)(BX)(R12*8), AX   \
	VPBROADCASTD (plane+plane_runs+4)(BX)(R12*8), Y2 \
	VMOVDQU      (SI)(AX*1), y                       \
	VPSRLVD      Y2, y, y                            \
	VPAND        mask, y, y

#define NEXT(loop) \
	ADDQ R9, SI \
	CMPQ SI, DX \
	JCS  loop   \
	VZEROUPPER  \
	RET

// func streamAVX2(dst, stored []byte, b *block, order *[16]byte, flip byte)
TEXT ·streamAVX2(SB), NOSPLIT, $0-65
	MOVQ dst_base+0(FP), DI
	MOVQ stored_base+24(FP), SI
	MOVQ stored_len+32(FP), DX
	ADDQ SI, DX
	MOVQ b+48(FP), BX
	MOVQ block_bytes(BX), R9

	MOVQ (LOW+plane_bits)(BX), CX
	MOVQ CX, R8
	MASK(X9, Y9)
	MOVQ CX, AX
	SPLAT(VPBROADCASTD, X7, Y7)
	MOVQ (HIGH+plane_bits)(BX), CX
	ADDQ CX, R8 // the width
	MASK(X8, Y8)

	MOVBLZX flip+64(FP), AX
	SPLAT(VPBROADCASTB, X15, Y15)
	MOVQ R8, CX
	MOVQ $0x100, AX
	SHLQ CX, AX
	INCQ AX
	SPLAT(VPBROADCASTW, X14, Y14)
	ADDQ CX, CX
	MOVQ $0x10000, AX
	SHLQ CX, AX
	INCQ AX
	SPLAT(VPBROADCASTD, X13, Y13)
	LEAQ (CX)(CX*1), AX
	SPLAT(VPBROADCASTQ, X12, Y12)
	MOVQ order+56(FP), AX
	VBROADCASTI128 (AX), Y11
	VPXOR Y10, Y10, Y10

	CMPQ block_values(BX), $32
	JEQ  short
	CMPQ R8, $4
	JNE  long

long4:
	XORQ R12, R12

run4:
	FIELD(LOW, Y9, Y0)
	SQUEEZE4
	INCQ R12
	CMPQ R12, $8
	JLT  run4
	NEXT(long4)

short:
	MOVL (LOW+plane_runs)(BX), R10
	MOVL (HIGH+plane_runs)(BX), R11
	VPBLENDD $0xF0, Y7, Y10, Y6
	CMPQ R8, $5
	JEQ  five

four:
	NIBBLES
	SQUEEZE4
	NEXT(four)

five:
	VMOVDQU copies<>(SB), Y5
	MOVQ    $0x8040201008040201, AX
	SPLAT(VPBROADCASTQ, X4, Y4)
	VPSLLW  $4, Y8, Y8

fiveLoop:
	NIBBLES
	VPBROADCASTD (SI)(R11*1), Y1
	VPSHUFB      Y5, Y1, Y1
	VPAND        Y4, Y1, Y1
	VPCMPEQB     Y4, Y1, Y1
	VPAND        Y8, Y1, Y1
	VPOR         Y1, Y0, Y0
	SQUEEZE
	NEXT(fiveLoop)

long:
	XORQ R12, R12

run:
	FIELD(LOW, Y9, Y0)
	FIELD(HIGH, Y8, Y1)
	VPSLLVD Y7, Y1, Y1
	VPOR    Y1, Y0, Y0
	SQUEEZE
	INCQ    R12
	CMPQ    R12, $8
	JLT     run
	NEXT(long)

// func splitQ80AVX2(data, scales, stored []byte)
TEXT ·splitQ80AVX2(SB), NOSPLIT, $0-72
	MOVQ data_base+0(FP), DI
	MOVQ data_len+8(FP), CX
	MOVQ scales_base+24(FP), BX
	MOVQ stored_base+48(FP), SI

loop:
	MOVWLZX (SI), AX
	VMOVDQU 2(SI), Y0
	MOVW    AX, (BX)
	VMOVDQU Y0, (DI)
	ADDQ    $34, SI
	ADDQ    $2, BX
	ADDQ    $32, DI
	SUBQ    $32, CX
	JGT     loop
	VZEROUPPER
	RET
