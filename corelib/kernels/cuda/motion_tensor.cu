// T = w sum_c (g, r)(g, r)^T, pooled along x and y, with r = warped - fixed, g the mean of both images' gradients
// and w = weight / sqrt(1 + |r|^2 / outlier^2). A voxel that touches NaN adds nothing.
// Reads 8 bytes per voxel and channel, and writes 36 per pooled voxel.

constexpr int TENSOR_CHANNELS = 9;

extern "C" __global__ void motion_tensor(
    Stack fixed, Stack warped, Constants spacing, float weight, float outlier, Band along_x, Band along_y, Stack out
) {
    const Voxel pooled = own_voxel(out);
    if (!pooled.exists) return;
    float tensor[TENSOR_CHANNELS] = {};
    for (int tap = 0; tap < along_x.taps * along_y.taps; ++tap) {
        const int j = tap / along_x.taps, i = tap - j * along_x.taps;
        const float pooling = along_x.weights[pooled.x * along_x.taps + i] * along_y.weights[pooled.y * along_y.taps + j];
        const Voxel v = voxel_at(fixed, along_x.starts[pooled.x] + i, along_y.starts[pooled.y] + j, pooled.z);
        if (pooling == 0 || isnan(warped.data[v.index])) continue;
        const Neighbours n = neighbours_of(fixed, v);
        float sums[TENSOR_CHANNELS] = {}, squared_residual = 0;
        for (int c = 0; c < fixed.channels; ++c) {
            const float *f = fixed.channel(c), *m = warped.channel(c);
            const float gx = mean_slope(f, m, n, 0, spacing[0]), gy = mean_slope(f, m, n, 1, spacing[1]),
                        gz = mean_slope(f, m, n, 2, spacing[2]), r = m[v.index] - f[v.index];
            const float products[TENSOR_CHANNELS] = {
                gx * gx, gy * gy, gz * gz, gx * gy, gx * gz, gy * gz, gx * r, gy * r, gz * r,
            };
#pragma unroll
            for (int p = 0; p < TENSOR_CHANNELS; ++p) sums[p] += products[p];
            squared_residual += r * r;
        }
        if (isnan(sums[0] + sums[1] + sums[2] + squared_residual)) continue;
        const float share = weight * pooling / sqrtf(1 + squared_residual / (outlier * outlier));
#pragma unroll
        for (int p = 0; p < TENSOR_CHANNELS; ++p) tensor[p] += share * sums[p];
    }
#pragma unroll
    for (int p = 0; p < TENSOR_CHANNELS; ++p) out.channel(p)[pooled.index] = tensor[p];
}
