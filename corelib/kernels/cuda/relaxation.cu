// (T + damping I + sum_n a_n I) u = (T + damping I) u0 - t + sum_n a_n u_n, over the six neighbours n.
// a_n is the axis's coupling times the mean stiffness of both nodes, and 0 beyond the grid. A system holds the
// inverse of the left side (xx, yy, zz, xy, xz, yz), the constant part of the right side, and a_n towards +x, +y
// and +z. Assembling moves 100 bytes per node, and a sweep 84.

extern "C" __global__ void assemble(
    Stack tensor, Stack field, Stack stiffness, Constants coupling, float damping, Stack out
) {
    const Voxel node = own_voxel(out);
    if (!node.exists) return;
    const int i = node.index;
    const Neighbours n = neighbours_of(field, node);
    const float* s = stiffness.data;
    float total = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const float ahead = n.after[axis] != i ? 0.5f * coupling[axis] * (s[i] + s[n.after[axis]]) : 0.0f;
        const float behind = n.before[axis] != i ? 0.5f * coupling[axis] * (s[i] + s[n.before[axis]]) : 0.0f;
        out.channel(9 + axis)[i] = ahead;
        total += ahead + behind;
    }

    // Double precision: at low smoothness the matrix is close to rank one.
    double xx = (double)tensor.channel(0)[i] + damping, yy = (double)tensor.channel(1)[i] + damping,
           zz = (double)tensor.channel(2)[i] + damping;
    const double xy = tensor.channel(3)[i], xz = tensor.channel(4)[i], yz = tensor.channel(5)[i];
    const double u = field.channel(0)[i], v = field.channel(1)[i], w = field.channel(2)[i];
    out.channel(6)[i] = xx * u + xy * v + xz * w - tensor.channel(6)[i];
    out.channel(7)[i] = xy * u + yy * v + yz * w - tensor.channel(7)[i];
    out.channel(8)[i] = xz * u + yz * v + zz * w - tensor.channel(8)[i];
    xx += total, yy += total, zz += total;
    const double minors[6] = {
        yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy, xz * yz - xy * zz, xy * yz - yy * xz, xy * xz - xx * yz,
    };
    const double scale = 1 / (xx * minors[0] + xy * minors[3] + xz * minors[4]);
#pragma unroll
    for (int k = 0; k < 6; ++k) out.channel(k)[i] = scale * minors[k];
}

// previous <- field + gain (Jacobi(field) - field) + momentum (field - previous)
__device__ inline void update(
    const Stack& system, const Stack& field, float gain, float momentum, const Stack& previous, const Voxel& node
) {
    const int i = node.index;
    const Neighbours n = neighbours_of(field, node);
    float sums[3] = {system.channel(6)[i], system.channel(7)[i], system.channel(8)[i]};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const float* links = system.channel(9 + axis);
        const float ahead = links[i], behind = n.before[axis] != i ? links[n.before[axis]] : 0.0f;
#pragma unroll
        for (int c = 0; c < 3; ++c)
            sums[c] += ahead * field.channel(c)[n.after[axis]] + behind * field.channel(c)[n.before[axis]];
    }
    const int entry[3][3] = {{0, 3, 4}, {3, 1, 5}, {4, 5, 2}};
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        float solved = 0;
#pragma unroll
        for (int k = 0; k < 3; ++k) solved += system.channel(entry[c][k])[i] * sums[k];
        const float now = field.channel(c)[i];
        previous.channel(c)[i] = now + gain * (solved - now) + momentum * (now - previous.channel(c)[i]);
    }
}

// `steps` has the gain and momentum of each sweep, after which the fields change places. Several are one block's work.
extern "C" __global__ void __launch_bounds__(LONE_BLOCK) relax(
    Stack system, Constants steps, float first_plane, float stop_plane, Stack field, Stack previous
) {
    const long long plane = field.nx * field.ny, first = (int)first_plane * plane, stop = (int)stop_plane * plane;
    for (int sweep = 0; sweep < steps.count; sweep += 2) {
        for (long long i = first + thread_number(); i < stop; i += (long long)gridDim.x * blockDim.x)
            update(system, field, steps[sweep], steps[sweep + 1], previous, voxel_of(field, i));
        float* const swept = previous.data;
        previous.data = field.data, field.data = swept;
        __syncthreads();
    }
}
