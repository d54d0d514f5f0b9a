#version 450
// y[i] = x[i] × FACTOR + add, by way of shared memory whose size depends on the constants.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint FACTOR = 1;
layout(constant_id = 2) const uint PADDING = 0;

layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) writeonly buffer Y { uint y[]; };
layout(push_constant) uniform Push { uint n, add; };

shared uvec2 tile[gl_WorkGroupSize.x + (PADDING > 0 ? PADDING * 2 : 0)];

void main() {
    uint i = gl_GlobalInvocationID.x, slot = gl_WorkGroupSize.x - 1 - gl_LocalInvocationID.x;
    tile[slot] = uvec2(i < n ? x[i] : 0, add);
    barrier();
    if (i < n) y[i] = tile[slot].x * FACTOR + tile[slot].y;
}
