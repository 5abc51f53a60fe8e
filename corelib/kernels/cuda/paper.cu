// u <- mean(u) - g (g . mean(u) + t) / (smoothness^2 + |g|^2), with t = warped - fixed - g . u0.
// g is the mean of both images' central differences, and mean(u) is over six neighbours. The constraint holds g
// and t divided by the root of the denominator. Building it moves 36 bytes per voxel, and a pass 58.

extern "C" __global__ void brightness_constraint(
    Stack fixed, Stack warped, Stack field, Constants spacing, float smoothness, Stack out
) {
    const Voxel v = own_voxel(out);
    if (!v.exists) return;
    const Neighbours n = neighbours_of(fixed, v);
    float terms[4], denominator = smoothness * smoothness;
    terms[3] = warped.data[v.index] - fixed.data[v.index];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        terms[axis] = mean_slope(fixed.data, warped.data, n, axis, spacing[axis]);
        terms[3] -= terms[axis] * field.channel(axis)[v.index];
        denominator += terms[axis] * terms[axis];
    }
    const bool usable = !isnan(terms[3]) && denominator > 1e-12f;
#pragma unroll
    for (int k = 0; k < 4; ++k) out.channel(k)[v.index] = usable ? terms[k] / sqrtf(denominator) : 0.0f;
}

// out <- gain * sweep(field) + share * first - out, with t multiplied by `constant`.
extern "C" __global__ void jacobi(
    Stack constraint, Stack field, Stack first, Constants weights, float constant, float gain, float share, Stack out
) {
    const Voxel v = own_voxel(out);
    if (!v.exists) return;
    const Neighbours n = neighbours_of(field, v);
    float mean[3] = {0, 0, 0}, g[3], misfit = constant * constraint.channel(3)[v.index];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        const float* u = field.channel(c);
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) mean[c] += weights[axis] * (u[n.before[axis]] + u[n.after[axis]]);
        g[c] = constraint.channel(c)[v.index];
        misfit += g[c] * mean[c];
    }
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        const float added = share != 0.0f ? share * first.channel(c)[v.index] : 0.0f;
        out.channel(c)[v.index] = gain * (mean[c] - g[c] * misfit) - out.channel(c)[v.index] + added;
    }
}
