// Loads and multiplies one matrix of matvec.comp. Define OP as for operand.glsl.
// A run is one piece, or two of 16 columns. A piece has one scale, which multiplies its sum, and one offset,
// which multiplies the sum of x.

const uint OP(PIECES) = OP(HALVES) && RUN == 32 ? 2 : 1;
// Whether the row has one scale, which then waits for the end.
const bool OP(LATE) = OP(GROUP) == 0 && !OP(OFFSETS);

// Weights with fine blocks arrive as values, a quad at a time.
void OP(FetchFour)(uint four, uint row, uint last, uint k) {
    Run runs[4];
    if (!OP(FINE)) runs = OP(FourRuns)(row, last, k, RUN);
    [[unroll]] for (uint r = 0; r < 4; r++) {
        if (OP(FINE)) runs[r] = Run(floatBitsToUint(OP(Values)(min(row + r, last), k)), uvec4(0));
        // RADV 25.0 makes one copy of a loop of these, and then reads it from what the loads have overwritten.
        current[4 * four + r] = coming[4 * four + r];
        coming[4 * four + r] = OP(WithBlocks)(runs[r], min(row + r, last), k, RUN);
    }
}

vec2 OP(PieceFactors)(uint r, uint k, uint piece) {
    return OP(FINE) || OP(LATE) ? vec2(1, 0) : OP(FactorsOf)(piece == 0 ? current[r].first : current[r].second, k, piece);
}

int OP(PieceZero)(uint r, uint k, uint piece) { return OP(ZEROS) ? OP(ZeroOf)(current[r].first, k, piece) : 0; }

#ifdef INTEGER
float OP(LateScale)(uint row) { return OP(LATE) ? OP(Scale)(row, 0) : 1.0; }

// Σ (x − zx)(w − zw) = Σ x·w − zw Σ (x − zx) − zx Σ w
void OP(Multiply)(uint k) {
    const uint WORDS = 8 / OP(PIECES);
    [[unroll]] for (uint piece = 0; piece < OP(PIECES); piece++) {
        uint w[ROWS * WORDS];
        [[unroll]] for (uint i = 0; i < ROWS * WORDS; i++) w[i] = OP(Widen)(quadOf(OP(CODE), current[i / WORDS].run, piece * WORDS + i % WORDS).x);
        [[unroll]] for (uint t = 0; t < TOKENS; t++) {
            uint at = vectorAt(t, THREAD % LANES * 2);
            Run x = Run(stagedCodes(at + piece), stagedCodes(at + 1));
            vec2 ofX = heldFactors[t];
            int xSum = -4 * int(WORDS) * int(ofX.y);
            [[unroll]] for (uint i = 0; i < WORDS; i++) xSum += dot4(wordOf(x, i), 0x01010101);
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                int sum = -(OP(PieceZero)(r, k, piece) + OP(CENTRE)) * xSum, wSum = 0;
                [[unroll]] for (uint i = 0; i < WORDS; i++) {
                    sum += dot4(wordOf(x, i), w[r * WORDS + i]);
                    if (xZEROS) wSum += dot4(w[r * WORDS + i], 0x01010101);
                }
                sum -= int(ofX.y) * wSum;
                vec2 ofW = OP(PieceFactors)(r, k, piece);
                float term = OP(OFFSETS) ? float(sum) * ofW.x + float(xSum) * ofW.y : float(sum) * ofW.x;
                uint i = t * ROWS + r;
                sums[i] = WHOLE ? sums[i] + uint(sum) : floatBitsToUint(uintBitsToFloat(sums[i]) + term * ofX.x);
            }
        }
    }
}
#else
// The portable tier does not count on f16 subnormals for e4m3.
#ifdef SUBGROUP
const bool OP(SHRUNK) = OP(CODE) == E4M3 && FINITE && !OP(FINE);
#else
const bool OP(SHRUNK) = false;
#endif

float OP(LateScale)(uint row) { return (OP(LATE) ? OP(Scale)(row, 0) : 1.0) * (OP(SHRUNK) ? 256.0 : 1.0); }

vec4 OP(Weights)(uint r, uint quad, float zero) {
    if (OP(FINE)) return uintBitsToFloat(current[r].run.low);
    // The two quads of a word share a shift this way.
    if (OP(CODE) == 4) return fieldValues(wordOf(current[r].run, quad / 2), placesOf(4) + quad % 2 * 4, 4, vec4(OP(OFFSETS) ? 0.0 : zero + 8.0));
    uvec4 raw = quadOf(OP(CODE), current[r].run, quad);
    return OP(SHRUNK) ? shrunkE4M3(raw.x) : OP(Decode)(raw, vec4(zero));
}

void OP(Multiply)(uint k) {
    const uint QUADS = RUN / 4 / OP(PIECES);
    const bool DIRECT = OP(FINE) || OP(LATE);
    [[unroll]] for (uint piece = 0; piece < OP(PIECES); piece++) {
        float partial[TOKENS * ROWS], xSums[TOKENS];
        [[unroll]] for (uint i = 0; i < TOKENS * ROWS; i++) partial[i] = DIRECT ? uintBitsToFloat(sums[i]) : 0.0;
        [[unroll]] for (uint t = 0; t < TOKENS; t++) xSums[t] = 0.0;
        [[unroll]] for (uint q = 0; q < QUADS; q++) {
            uint quad = piece * QUADS + q;
            vec4 w[ROWS];
            [[unroll]] for (uint r = 0; r < ROWS; r++) w[r] = OP(Weights)(r, quad, float(OP(PieceZero)(r, k, piece)));
            [[unroll]] for (uint t = 0; t < TOKENS; t++) {
                vec4 x = segment[vectorAt(t, THREAD % LANES * RUN / 4) + quad];
                if (OP(OFFSETS)) xSums[t] += (x.x + x.y) + (x.z + x.w);
                [[unroll]] for (uint r = 0; r < ROWS; r++) partial[t * ROWS + r] = addDot(partial[t * ROWS + r], x, w[r]);
            }
        }
        [[unroll]] for (uint i = 0; i < TOKENS * ROWS; i++) {
            vec2 factors = OP(PieceFactors)(i % ROWS, k, piece);
            float sum = DIRECT ? partial[i] : uintBitsToFloat(sums[i]) + partial[i] * factors.x;
            sums[i] = floatBitsToUint(OP(OFFSETS) && !DIRECT ? sum + xSums[i / ROWS] * factors.y : sum);
        }
    }
}
#endif

#undef OP
