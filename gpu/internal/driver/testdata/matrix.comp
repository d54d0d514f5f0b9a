#version 450
// Multiplies a cooperative matrix of twos by one of threes, in f16 or int8, to show that Open enables what they need.
// variant f16: -DIN=float16_t -DOUT=float
// variant s8: -DIN=int8_t -DOUT=int
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint M = 8;
layout(constant_id = 2) const uint N = 8;
layout(constant_id = 3) const uint K = 8;
layout(binding = 0) buffer Out { OUT y[]; };

void main() {
    coopmat<IN, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a = coopmat<IN, gl_ScopeSubgroup, M, K, gl_MatrixUseA>(IN(2));
    coopmat<IN, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b = coopmat<IN, gl_ScopeSubgroup, K, N, gl_MatrixUseB>(IN(3));
    coopmat<OUT, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator> c = coopmat<OUT, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(OUT(0));
    coopMatStore(coopMatMulAdd(a, b, c), y, 0, N, gl_CooperativeMatrixLayoutRowMajor);
}
