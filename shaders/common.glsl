// What every kernel starts with. Package gpu's launch.go fills in the same constants, bindings and push constants.
#extension GL_EXT_control_flow_attributes : require
#include "features.glsl"

layout(local_size_x_id = 0) in;
#define LOCAL gl_WorkGroupSize.x
#define THREAD gl_LocalInvocationID.x

#include "cooperative.glsl"

// The run's sizes. A recorded dispatch covers their capacity, and workgroups beyond the live rows leave at once.
layout(binding = 0) readonly buffer Sizes { uint sizes[]; };

// The rows that a dispatch covers: count of them from first on, of a value that has sizes[size] × multiple.
// Bindings that go by row start at row first.
struct Rows { uint size, multiple, first, count; };

uint liveRows(Rows rows) {
    uint total = sizes[rows.size] * rows.multiple;
    return min(total - min(total, rows.first), rows.count);
}

// Workgroups are folded into two axes, because one axis may hold only 65,535. The last ones may be spare.
uint groupIndex() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

uint threadIndex() { return groupIndex() * LOCAL + THREAD; }

uint ceilDiv(uint a, uint b) { return (a + b - 1) / b; }

// sum + dot(a, b), as one chain of multiply-adds.
float addDot(float sum, vec4 a, vec4 b) { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum)))); }
