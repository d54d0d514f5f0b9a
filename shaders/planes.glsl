// How a matrix lies in device memory. It has two bindings:
//
//   codes   row 0: [c0 c1 c2 ... pad]     a bit stream of codes, padded with zero bits to a multiple of 32 codes
//           row 1: ...                    (f32 rows are never padded)
//   blocks  row of blocks 0: [scale scale ... pad][zero zero ... pad]     each part padded to a word
//           row of blocks 1: ...
//
// Integer codes of under 8 bits count up from the least, and are reordered for 16-byte loads and cheap decoding:
//
//   4 bits     the low nibbles of a word are codes 0 to 3, and the high ones 4 to 7
//   b others   32 codes are b words. Rows go in fours, and each vector holds the same word of all four:
//              [word 0 of run 0][word 0 of run 1] ... [word 1 of run 0] ...
//
// Offsets lie beside their scales, so that one load brings both. With two levels of scales, a row of blocks is records:
//
//   offsets              [scale offset][scale offset] ...
//   two levels           [f16][int8 int8 ...] ...                            an int8 for each of SUPER groups
//   two levels, offsets  [f16 f16][int8 int8][int8 int8] ...                 the scale's, then the offset's
//
// Groups of 16 are padded with zero bytes to an even number, so that every 32 codes have two. Strides count words.
struct Planes { uint codeStride, blockStride, zerosAt, blockRows; };

// Whether the row length is no multiple of 32, and whether any operand's blocks span several rows.
layout(constant_id = 2) const uint ODDITIES = 0;
const bool RAGGED = (ODDITIES & 1) != 0, TALL = (ODDITIES & 2) != 0;

// The values of tensor.Shift.
const uint ZERO_POINT = 1, OFFSET = 2;

// GROUP is the columns in a block, or 0 if one block spans the row. SCALE is 0 for a dense matrix.
layout(constant_id = 3) const uint wCODE = F32;
layout(constant_id = 4) const uint wSCALE = 0;
layout(constant_id = 5) const uint wSHIFT = 0;
layout(constant_id = 6) const uint wGROUP = 0;
layout(constant_id = 7) const uint xCODE = F32;
layout(constant_id = 8) const uint xSCALE = 0;
layout(constant_id = 9) const uint xSHIFT = 0;
layout(constant_id = 10) const uint xGROUP = 0;
layout(constant_id = 11) const uint wSUPER = 0;
const uint xSUPER = 0;

const bool wZEROS = wSHIFT == ZERO_POINT, xZEROS = xSHIFT == ZERO_POINT;
// Only weights have offsets or a table.
const bool wOFFSETS = wSHIFT == OFFSET, xOFFSETS = false;
const bool wTABLE = wCODE == NL4, xTABLE = false;

// NL4's values: bytes for integer sums, and otherwise the bits of floats. Each has a bank of shared memory to itself,
// so a look-up is one instruction that never conflicts. An unused table still takes 16 bytes: with fewer, a driver
// may misalign the tiles that follow it, and read them a word at a time.
#ifndef TABLE_USED
#define TABLE_USED wTABLE
#endif
shared uint table[TABLE_USED ? 16 : 4];

// The whole workgroup must call this before it decodes weights.
void fillTable() {
    if (!TABLE_USED) return;
    const uvec4 bytes = uvec4(0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535);
    if (THREAD < 16) {
        int value = bitfieldExtract(int(bytes[THREAD / 4]), int(THREAD % 4 * 8), 8);
#ifdef INTEGER
        table[THREAD] = uint(value) & 0xFF;
#else
        table[THREAD] = floatBitsToUint(float(value));
#endif
    }
    barrier();
}

uvec4 lookUp(uint quad) {
    uvec4 i = fieldsOf(quad, 4);
    return uvec4(table[i.x], table[i.y], table[i.z], table[i.w]);
}
