// cooperative.glsl's operations from shared memory and plain arithmetic, so that a software driver can run a shader
// with a real card's subgroups and fragments. Only tests use it. What Vulkan leaves undefined gives POISON.

// Tests write the subgroup's size over the first default. The second is 1 for float8 sums that keep only 13 bits.
layout(constant_id = 1000) const uint EMULATED_LANES = 32;
layout(constant_id = 1001) const uint COARSE = 0;

// NaN as an f32, f16 or float8, and large as an integer.
const uint POISON = 0x7FFF7FFFu;

uint laneIndex() { return THREAD % EMULATED_LANES; }
uint laneCount() { return EMULATED_LANES; }
uint subgroupIndex() { return THREAD / EMULATED_LANES; }
uint subgroupCount() { return (LOCAL + EMULATED_LANES - 1) / EMULATED_LANES; }
void syncLanes() { barrier(); }

#ifdef SUBGROUP
shared uint laneValues[LOCAL];

// how is 0 for a sum of floats, 1 for one of integers and 2 for a maximum.
uint combineLanes(uint how, uint bits) {
    laneValues[THREAD] = bits;
    barrier();
    uint first = THREAD - laneIndex();
    bits = laneValues[first];
    [[dont_unroll]] for (uint i = first + 1; i < min(first + EMULATED_LANES, LOCAL); i++) {
        float a = uintBitsToFloat(bits), b = uintBitsToFloat(laneValues[i]);
        bits = how == 1 ? bits + laneValues[i] : floatBitsToUint(how == 0 ? a + b : max(a, b));
    }
    barrier();
    return bits;
}

bool leadsSubgroup() { return laneIndex() == 0; }
float sumLanes(float value) { return uintBitsToFloat(combineLanes(0, floatBitsToUint(value))); }
uint sumLanes(uint value) { return combineLanes(1, value); }
float maxLanes(float value) { return uintBitsToFloat(combineLanes(2, floatBitsToUint(value))); }
#endif

#ifdef MATRIX
// A lane holds the sums of two scattered rows and up to four scattered columns, and those rows and columns of the
// factors, which have at most eight words. So a product needs nothing from another lane.
#ifdef INTEGER
#define SumQuad ivec4
#define sumBits uint
#define bitsSum int
#else
#define SumQuad vec4
#define sumBits floatBitsToUint
#define bitsSum uintBitsToFloat
#endif

struct FactorA { uint lines[2 * 8]; };
struct FactorB { uint lines[4 * 8]; };
struct Sums { SumQuad rows[2]; };
const uint BY_ROWS = 0, BY_COLUMNS = 1, PER_FACTOR_WORD = 32 / FACTOR_BITS;

#define UNROLL_FRAGMENTS [[dont_unroll]]
#define HELD_COLUMNS (FM * FN / 2 / EMULATED_LANES)
#define SCATTERED_LANE ((laneIndex() * 11 + 5) % EMULATED_LANES)
#define HELD_ROW(r) ((SCATTERED_LANE % (FM / 2) * 2 + (r)) * 3 % FM)
#define HELD_COLUMN(c) (((SCATTERED_LANE / (FM / 2) * HELD_COLUMNS + (c)) * 5 + 1) % FN)

uint wordsIn(uint element) { return 1; }
uint wordsIn(uvec4 element) { return 4; }
uint wordIn(uint element, uint i) { return element; }
uint wordIn(uvec4 element, uint i) { return element[i % 4]; }

// Whether count lines of some words each may be moved, in an array of size words.
bool mayMove(uint at, uint stride, uint count, uint words, uint size) {
    return LOCAL % EMULATED_LANES == 0 && (at | stride) % min(words, 4) == 0 && at + (count - 1) * stride + words <= size;
}

// Loads the lane's lines along K, of a fragment that has count. They lie together in memory if along is set.
#define LOAD_LINES(f, array, at, stride, along, count, held, LINE) {                                                  \
    uint per_ = wordsIn(array[0]), at_ = (at) * per_, stride_ = (stride) * per_, words_ = FK / PER_FACTOR_WORD;       \
    bool legal_ = mayMove(at_, stride_, (along) ? count : FK, (along) ? words_ : count / PER_FACTOR_WORD,             \
                          array.length() * per_);                                                                     \
    [[dont_unroll]] for (uint e_ = 0; e_ < held * words_; e_++) {                                                     \
        uint line_ = LINE(e_ / words_), word_ = 0;                                                                    \
        for (uint j_ = 0; legal_ && j_ < ((along) ? 1 : PER_FACTOR_WORD); j_++) {                                     \
            uint i_ = at_ + ((along) ? line_ * stride_ + e_ % words_                                                  \
                                     : (e_ % words_ * PER_FACTOR_WORD + j_) * stride_ + line_ / PER_FACTOR_WORD);     \
            uint bits_ = wordIn(array[i_ / per_], i_);                                                                \
            word_ |= (along) ? bits_ : bitfieldExtract(bits_, int(line_ % PER_FACTOR_WORD * FACTOR_BITS),             \
                                                       int(FACTOR_BITS)) << j_ * FACTOR_BITS;                         \
        }                                                                                                             \
        f.lines[e_ / words_ * 8 + e_ % words_] = legal_ ? word_ : POISON;                                             \
    }                                                                                                                 \
}
#define loadA(a, array, at, stride, order) LOAD_LINES(a, array, at, stride, (order) == BY_ROWS, FM, 2, HELD_ROW)
#define loadB(b, array, at, stride, order) LOAD_LINES(b, array, at, stride, (order) == BY_COLUMNS, FN, HELD_COLUMNS, HELD_COLUMN)

// Runs a statement for each sum that the lane holds, rows[r_][c_], whose word in memory is i_.
#define EACH_SUM(size, at, stride, order, statement) {                                                                \
    bool rows_ = (order) == BY_ROWS, legal_ = mayMove(at, stride, rows_ ? FM : FN, rows_ ? FN : FM, size);            \
    for (uint r_ = 0; r_ < 2; r_++) for (uint c_ = 0; c_ < HELD_COLUMNS; c_++) {                                      \
        uint i_ = (at) + (rows_ ? HELD_ROW(r_) * (stride) + HELD_COLUMN(c_) : HELD_COLUMN(c_) * (stride) + HELD_ROW(r_)); \
        i_ %= size;                                                                                                   \
        statement;                                                                                                    \
    }                                                                                                                 \
}
#define loadSums(s, array, at, stride, order) \
    EACH_SUM(array.length(), at, stride, order, s.rows[r_][c_] = legal_ ? array[i_] : bitsSum(POISON))
#define storeSums(s, array, at, stride, order) \
    EACH_SUM(array.length(), at, stride, order, array[i_] = legal_ ? s.rows[r_][c_] : bitsSum(POISON))
#define storeSumBits(s, array, at, stride) \
    EACH_SUM(4 * array.length(), 4 * (at), 4 * (stride), BY_ROWS, array[i_ / 4][i_ % 4] = legal_ ? sumBits(s.rows[r_][c_]) : POISON)

Sums zeroSums() { return Sums(SumQuad[2](SumQuad(0), SumQuad(0))); }
Sums addSums(Sums s, Sums t) { return Sums(SumQuad[2](s.rows[0] + t.rows[0], s.rows[1] + t.rows[1])); }
Sums multiplySums(Sums s, Sums t) { return Sums(SumQuad[2](s.rows[0] * t.rows[0], s.rows[1] * t.rows[1])); }

#ifdef FLOAT8
vec4 float8Quad(uint word) {
    uvec4 codes = uvec4(word) >> uvec4(0, 8, 16, 24) & 0xFFu, magnitudes = codes & 0x7Fu;
#ifdef FACTOR_E4M3
    vec4 values = mix(uintBitsToFloat(magnitudes + 120 * 8 << 20), vec4(magnitudes) / 512.0, lessThan(magnitudes, uvec4(8)));
    values = mix(values, vec4(uintBitsToFloat(POISON)), equal(magnitudes, uvec4(0x7F)));
    return mix(values, -values, notEqual(codes, magnitudes));
#else
    return vec4(unpackHalf2x16(codes.x << 8 | codes.y << 24), unpackHalf2x16(codes.z << 8 | codes.w << 24));
#endif
}
#endif

Sum dotFactors(uint a, uint b) {
#ifdef INTEGER
    ivec4 products = (ivec4(a) << ivec4(24, 16, 8, 0) >> 24) * (ivec4(b) << ivec4(24, 16, 8, 0) >> 24);
    return products.x + products.y + products.z + products.w;
#elif defined(FLOAT8)
    return dot(float8Quad(a), float8Quad(b));
#else
    return dot(unpackHalf2x16(a), unpackHalf2x16(b));
#endif
}

Sums multiplyLines(FactorA a, FactorB b, Sums s, uint columns, uint words) {
    [[dont_unroll]] for (uint k = 0; k < words; k++) {
        for (uint r = 0; r < 2; r++) for (uint c = 0; c < columns; c++) s.rows[r][c] += dotFactors(a.lines[8 * r + k], b.lines[8 * c + k]);
#ifdef FLOAT8
        for (uint r = 0; r < 2 * COARSE; r++) s.rows[r] = uintBitsToFloat(floatBitsToUint(s.rows[r]) & ~0x3FFu);
#endif
    }
    return s;
}
#define multiplyAdd(a, b, s) multiplyLines(a, b, s, HELD_COLUMNS, FK / PER_FACTOR_WORD)
#endif
