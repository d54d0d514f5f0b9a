// Every operation that spans a subgroup. All threads of the workgroup must make the same calls in the same order.
// With -DEMULATE, emulation.glsl stands in for all of them.
//
// With -DSUBGROUP or -DMATRIX:
//   laneIndex() laneCount() subgroupIndex() subgroupCount()
//   syncLanes()                      a barrier() for shared memory that only this subgroup uses
//
// With -DSUBGROUP:
//   leadsSubgroup() sumLanes(v) maxLanes(v)
//
// With -DMATRIX, a subgroup holds fragments of Sums (FM × FN) += FactorA (FM × FK) · FactorB (FK × FN). The shader
// declares FM, FN and FK, and its launch requires a subgroup size. Factors are f16 and a Sum is a float, or they are
// int8 and int with -DINTEGER. -DFACTOR_E4M3 and -DFACTOR_E5M2, which need -DFLOAT8, make the factors float8.
// Which lane holds which element is the driver's secret.
//   loadA(a, array, at, stride, order)       from a shared array of uint or uvec4 that holds packed factors
//   loadB(b, array, at, stride, order)
//   loadSums(s, array, at, stride, order)    from a shared array of Sum
//   storeSums(s, array, at, stride, order)   to one
//   storeSumBits(s, array, at, stride)       BY_ROWS, to a shared array of uvec4
//   zeroSums()  multiplyAdd(a, b, s)  addSums(s, t)  multiplySums(s, t)      the last two go element by element
//   UNROLL_FRAGMENTS                         [[unroll]] for a loop over fragments, which the emulation does without
// order is BY_ROWS or BY_COLUMNS: which of them lie together, stride apart. at and stride count the array's elements,
// and in bytes they must be multiples of 16, or of the length of a row or column if that is less.

#ifdef MATRIX
#ifdef INTEGER
#define Sum int
#else
#define Sum float
#endif
#if defined(INTEGER) || defined(FACTOR_E4M3) || defined(FACTOR_E5M2)
const uint FACTOR_BITS = 8;
#else
const uint FACTOR_BITS = 16;
#endif
#endif

#ifdef EMULATE
#include "emulation.glsl"
#else

#if defined(SUBGROUP) || defined(MATRIX)
uint laneIndex() { return gl_SubgroupInvocationID; }
uint laneCount() { return gl_SubgroupSize; }
uint subgroupIndex() { return gl_SubgroupID; }
uint subgroupCount() { return gl_NumSubgroups; }

void syncLanes() {
    subgroupMemoryBarrierShared();
    subgroupBarrier();
}
#endif

#ifdef SUBGROUP
bool leadsSubgroup() { return subgroupElect(); }
float sumLanes(float value) { return subgroupAdd(value); }
uint sumLanes(uint value) { return subgroupAdd(value); }
float maxLanes(float value) { return subgroupMax(value); }
#endif

#ifdef MATRIX
#ifdef INTEGER
#define Factor int8_t
#elif defined(FACTOR_E4M3)
#define Factor floate4m3_t
#elif defined(FACTOR_E5M2)
#define Factor floate5m2_t
#else
#define Factor float16_t
#endif

#define FactorA coopmat<Factor, gl_ScopeSubgroup, FM, FK, gl_MatrixUseA>
#define FactorB coopmat<Factor, gl_ScopeSubgroup, FK, FN, gl_MatrixUseB>
#define Sums coopmat<Sum, gl_ScopeSubgroup, FM, FN, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

#define UNROLL_FRAGMENTS [[unroll]]
#define loadA coopMatLoad
#define loadB coopMatLoad
#define loadSums coopMatLoad
#define storeSums coopMatStore
#define storeSumBits(s, array, at, stride) coopMatStore(s, array, at, stride, BY_ROWS)
#define zeroSums() Sums(0)
#define multiplyAdd coopMatMulAdd
#define addSums(s, t) ((s) + (t))
#define multiplySums(s, t) ((s) * (t))
#endif

#endif
