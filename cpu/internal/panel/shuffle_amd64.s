#include "textflag.h"

// Within 16 bytes, these sort four words by their halves, and by their bytes.
DATA byHalves<>+0(SB)/8, $0x0d0c090805040100
DATA byHalves<>+8(SB)/8, $0x0f0e0b0a07060302
GLOBL byHalves<>(SB), RODATA|NOPTR, $16
DATA byBytes<>+0(SB)/8, $0x0d0905010c080400
DATA byBytes<>+8(SB)/8, $0x0f0b07030e0a0602
GLOBL byBytes<>(SB), RODATA|NOPTR, $16

// This exchanges the middle bytes of each word.
DATA middles<>+0(SB)/8, $0x0705060403010200
DATA middles<>+8(SB)/8, $0x0f0d0e0c0b090a08
GLOBL middles<>(SB), RODATA|NOPTR, $16

// COLUMNS reads four words of eight rows, four from each of top and bottom, and gives a register for each column.
#define COLUMNS(top, bottom, a, b, c, d) \
	VMOVDQU     (top), X8                   \
	VMOVDQU     (top)(DX*1), X9             \
	VMOVDQU     (top)(DX*2), X10            \
	VMOVDQU     (top)(BX*1), X11            \
	VINSERTI128 $1, (bottom), Y8, Y8        \
	VINSERTI128 $1, (bottom)(DX*1), Y9, Y9  \
	VINSERTI128 $1, (bottom)(DX*2), Y10, Y10 \
	VINSERTI128 $1, (bottom)(BX*1), Y11, Y11 \
	VPUNPCKLDQ  Y9, Y8, Y12                 \
	VPUNPCKHDQ  Y9, Y8, Y8                  \
	VPUNPCKLDQ  Y11, Y10, Y13               \
	VPUNPCKHDQ  Y11, Y10, Y10               \
	VPUNPCKLQDQ Y13, Y12, a                 \
	VPUNPCKHQDQ Y13, Y12, b                 \
	VPUNPCKLQDQ Y10, Y8, c                  \
	VPUNPCKHQDQ Y10, Y8, d

// Each of these writes a column of words, which has rows 0 to 7 in a and the rest in b, as elements of its size.
#define WORDS(a, b, at) \
	VMOVDQU a, (at)(DI) \
	VMOVDQU b, (at+32)(DI)

#define HALVES(a, b, at) \
	VPSHUFB     Y15, a, a     \
	VPSHUFB     Y15, b, b     \
	VPUNPCKLQDQ b, a, Y8      \
	VPUNPCKHQDQ b, a, Y9      \
	VPERMQ      $0xD8, Y8, Y8 \
	VPERMQ      $0xD8, Y9, Y9 \
	WORDS(Y8, Y9, at)

#define BYTES(a, b, at) \
	VPSHUFB    Y15, a, a   \
	VPSHUFB    Y15, b, b   \
	VPUNPCKLDQ b, a, Y8    \
	VPUNPCKHDQ b, a, Y9    \
	VPERMD     Y8, Y14, Y8 \
	VPERMD     Y9, Y14, Y9 \
	WORDS(Y8, Y9, at)

#define INTERLEAVE(loop, put) \
loop:                               \
	COLUMNS(SI, R8, Y0, Y1, Y2, Y3)  \
	COLUMNS(R9, R10, Y4, Y5, Y6, Y7) \
	put(Y0, Y4, 0)                   \
	put(Y1, Y5, 64)                  \
	put(Y2, Y6, 128)                 \
	put(Y3, Y7, 192)                 \
	ADDQ $16, SI                     \
	ADDQ $16, R8                     \
	ADDQ $16, R9                     \
	ADDQ $16, R10                    \
	ADDQ $256, DI                    \
	SUBQ $256, CX                    \
	JGT  loop                        \
	VZEROUPPER                       \
	RET

// func interleaveAVX2(dst, src []byte, stride, size int)
TEXT ·interleaveAVX2(SB), NOSPLIT, $0-64
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), CX
	MOVQ src_base+24(FP), SI
	MOVQ stride+48(FP), DX
	LEAQ (DX)(DX*2), BX
	LEAQ (SI)(DX*4), R8
	LEAQ (R8)(DX*4), R9
	LEAQ (R9)(DX*4), R10
	VBROADCASTI128 byHalves<>(SB), Y15
	CMPQ size+56(FP), $2
	JEQ  halves
	JGT  words
	VBROADCASTI128 byBytes<>(SB), Y15
	MOVQ $0x0703060205010400, AX
	VMOVQ AX, X14
	VPMOVZXBD X14, Y14
	INTERLEAVE(bytes, BYTES)
	INTERLEAVE(halves, HALVES)
	INTERLEAVE(words, WORDS)

#define SPLAT(word, x, y) \
	MOVL         $(word), AX \
	VMOVD        AX, x       \
	VPBROADCASTD x, y

// QUAD gives the codes of quad q, one to a byte. Its 4b bits may straddle two lines.
#define QUAD(b, q, y) \
	VMOVDQU (((4*b*q)/32)*64)(DI), y          \
	VMOVDQU (((4*b*q+4*b-1)/32)*64)(DI), Y8   \
	VPSRLD  $((4*b*q)%32), y, y               \
	VPSLLD  $(32-((4*b*q)%32)), Y8, Y8        \
	VPOR    Y8, y, y                          \
	VPSLLD  $(16-2*b), y, Y8                  \
	VPBLENDW $0xAA, Y8, y, y                  \
	VPSLLW  $(8-b), y, Y8                     \
	VPAND   Y13, y, y                         \
	VPAND   Y14, Y8, Y8                       \
	VPOR    Y8, y, y                          \
	VPXOR   Y15, y, y

// FIELD adds to Y8 the bits of a quad that mask keeps from low on, shifted up.
#define FIELD(y, low, mask, shift) \
	VPSRLD $(low), y, Y9    \
	VPAND  mask, Y9, Y9     \
	VPSLLD $(shift), Y9, Y9 \
	VPOR   Y9, Y8, Y8

#define FIRST(y, low, mask) \
	VPSRLD $(low), y, Y8 \
	VPAND  mask, Y8, Y8

#define PUT(line) VMOVDQU Y8, ((line)*64)(DI)

// Each of these writes a plane of that width, which holds the bits from low on and starts at that line.
#define LINE4(a, b, line) FIRST(a, 0, Y10); FIELD(b, 0, Y10, 4); PUT(line)
#define PLANE4 LINE4(Y0, Y1, 0); LINE4(Y2, Y3, 1); LINE4(Y4, Y5, 2); LINE4(Y6, Y7, 3)
#define LINE2(a, b, c, d, low, line) FIRST(a, low, Y11); FIELD(b, low, Y11, 2); FIELD(c, low, Y11, 4); FIELD(d, low, Y11, 6); PUT(line)
#define PLANE2(low) LINE2(Y0, Y1, Y2, Y3, low, low); LINE2(Y4, Y5, Y6, Y7, low, low+1)
#define PLANE1(low) \
	FIRST(Y0, low, Y12); FIELD(Y1, low, Y12, 1); FIELD(Y2, low, Y12, 2); FIELD(Y3, low, Y12, 3)    \
	FIELD(Y4, low, Y12, 4); FIELD(Y5, low, Y12, 5); FIELD(Y6, low, Y12, 6); FIELD(Y7, low, Y12, 7) \
	PUT(low)

// BEGIN and END loop over eight lanes of a block at a time. BX is the step to the next eight, and alternates.
#define BEGIN(b, other, loop) \
	CMPQ DX, $b                          \
	JNE  other                           \
	SPLAT(((1<<b)-1)*0x00010001, X13, Y13) \
	VPSLLW $8, Y13, Y14                  \
	MOVQ $32, BX                         \
loop:                                   \
	QUAD(b, 0, Y0); QUAD(b, 1, Y1); QUAD(b, 2, Y2); QUAD(b, 3, Y3) \
	QUAD(b, 4, Y4); QUAD(b, 5, Y5); QUAD(b, 6, Y6); QUAD(b, 7, Y7)

#define FINISH(b, loop) \
	ADDQ BX, DI      \
	NEGQ BX          \
	ADDQ $(64*b), BX \
	CMPQ DI, CX      \
	JCS  loop        \
	VZEROUPPER       \
	RET

// func regroupAVX2(blocks []byte, bits int, flip byte)
TEXT ·regroupAVX2(SB), NOSPLIT, $0-33
	MOVQ blocks_base+0(FP), DI
	MOVQ blocks_len+8(FP), CX
	ADDQ DI, CX
	MOVQ bits+24(FP), DX
	MOVBLZX flip+32(FP), AX
	VMOVD AX, X15
	VPBROADCASTB X15, Y15
	SPLAT(0x0F0F0F0F, X10, Y10)
	SPLAT(0x03030303, X11, Y11)
	SPLAT(0x01010101, X12, Y12)

	BEGIN(1, not1, loop1); PLANE1(0); FINISH(1, loop1)
not1:
	BEGIN(2, not2, loop2); PLANE2(0); FINISH(2, loop2)
not2:
	BEGIN(3, not3, loop3); PLANE2(0); PLANE1(2); FINISH(3, loop3)
not3:
	BEGIN(5, not5, loop5); PLANE4; PLANE1(4); FINISH(5, loop5)
not5:
	BEGIN(6, not6, loop6); PLANE4; PLANE2(4); FINISH(6, loop6)
not6:
	BEGIN(7, not7, loop7); PLANE4; PLANE2(4); PLANE1(6); FINISH(7, loop7)
not7:
	CMPQ DX, $8
	JEQ  loop8
	VPSLLW $4, Y15, Y0
	VPOR   Y0, Y15, Y15
	VBROADCASTI128 middles<>(SB), Y14
	SPLAT(0x00F000F0, X13, Y13)

loop4:
	VPXOR   (DI), Y15, Y0
	VPSHUFB Y14, Y0, Y0
	VPSRLW  $4, Y0, Y1
	VPXOR   Y0, Y1, Y1
	VPAND   Y13, Y1, Y1
	VPXOR   Y1, Y0, Y0
	VPSLLW  $4, Y1, Y1
	VPXOR   Y1, Y0, Y0
	VMOVDQU Y0, (DI)
	ADDQ    $32, DI
	CMPQ    DI, CX
	JCS     loop4
	VZEROUPPER
	RET

loop8:
	VPXOR   (DI), Y15, Y0
	VPXOR   32(DI), Y15, Y1
	WORDS(Y0, Y1, 0)
	ADDQ    $64, DI
	CMPQ    DI, CX
	JCS     loop8
	VZEROUPPER
	RET
