#version 450
// The ceiling of memory: adjacent threads read adjacent 16-byte vectors, with all their loads independent.
// The fill variant writes noise, which no hardware can compress, such that each thread's vectors XOR to the key.
// So every load is checked with next to nothing written.
//
// variant base:
// variant fill: -DFILL
#extension GL_EXT_control_flow_attributes : require

layout(local_size_x_id = 0) in;
#define LOCAL gl_WorkGroupSize.x

const uint LOADS = 16, RIGHT = 1, WRONG = 2;

layout(binding = 0) buffer Results { uint verdicts[]; }; // one for each workgroup
layout(push_constant) uniform Push { uint key; } p;

uint place(uint load) { return (gl_WorkGroupID.x * LOADS + load) * LOCAL + gl_LocalInvocationID.x; }

#ifdef FILL
layout(binding = 1) writeonly buffer Data { uvec4 data[]; };

uvec4 noise(uint index) {
    uvec4 v = (4 * index + uvec4(1, 2, 3, 4)) * 0x9E3779B1u;
    v = (v ^ v >> 15) * 0x85EBCA6Bu;
    return v ^ v >> 13;
}

void main() {
    uvec4 rest = uvec4(p.key);
    for (uint load = 1; load < LOADS; load++) {
        uvec4 v = noise(place(load));
        data[place(load)] = v;
        rest ^= v;
    }
    data[place(0)] = rest;
}
#else
layout(binding = 1) readonly buffer Data { uvec4 data[]; };

void main() {
    uvec4 folded = uvec4(0);
    [[unroll]] for (uint load = 0; load < LOADS; load++) folded ^= data[place(load)];
    bool right = folded == uvec4(p.key);
    if (!right || gl_LocalInvocationID.x == 0) atomicOr(verdicts[gl_WorkGroupID.x], right ? RIGHT : WRONG);
}
#endif
