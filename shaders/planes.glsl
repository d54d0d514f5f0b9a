// How a matrix lies in device memory. It has two bindings:
//
//   codes   row 0: [c0 c1 c2 ... pad]     a bit stream of codes, padded with zero bits to a multiple of 32 codes
//           row 1: ...                    (f32 rows are never padded)
//   blocks  row of blocks 0: [scale scale ... pad][zero zero ... pad]     each part padded to a word
//           row of blocks 1: ...
//
// Strides count words.
struct Planes { uint codeStride, blockStride, zerosAt, blockRows; };

// Whether the row length is no multiple of 32.
layout(constant_id = 2) const bool RAGGED = false;

// GROUP is the columns in a block, or 0 if one block spans the row. SCALE is 0 for a dense matrix.
layout(constant_id = 3) const uint wCODE = F32;
layout(constant_id = 4) const uint wSCALE = 0;
layout(constant_id = 5) const bool wZEROS = false;
layout(constant_id = 6) const uint wGROUP = 0;
layout(constant_id = 7) const uint xCODE = F32;
layout(constant_id = 8) const uint xSCALE = 0;
layout(constant_id = 9) const bool xZEROS = false;
layout(constant_id = 10) const uint xGROUP = 0;
