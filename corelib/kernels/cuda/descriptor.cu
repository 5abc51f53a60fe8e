// Self-similarity: D = patch mean of (I(x + a) - I(x + b))^2 for the 12 perpendicular pairs of a and b,
// then 1 / (1 + (D - min D) / (mean D - min D + floor^2)).
// The first kernel takes the mean along x and y: it reads 4 bytes per voxel and writes 48 per pooled voxel. The second
// takes it along z, and moves 96 per pooled voxel.

constexpr int DESCRIPTOR_CHANNELS = 12;

extern "C" __global__ void patch_distances(Stack image, Constants reach, Band along_x, Band along_y, Stack out) {
    const Voxel pooled = own_voxel(out);
    if (!pooled.exists) return;
    float sums[DESCRIPTOR_CHANNELS] = {};
    for (int j = 0; j < along_y.taps; ++j) {
        for (int i = 0; i < along_x.taps; ++i) {
            const float weight =
                along_y.weights[pooled.y * along_y.taps + j] * along_x.weights[pooled.x * along_x.taps + i];
            const Voxel v = {along_x.starts[pooled.x] + i, along_y.starts[pooled.y] + j, pooled.z, 0, true};
            const Neighbours n = neighbours_of(image, v, (int)reach[0], (int)reach[1], (int)reach[2]);
            float values[6];
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                values[2 * axis] = image.data[n.before[axis]];
                values[2 * axis + 1] = image.data[n.after[axis]];
            }
            // Each x neighbour with the four others, then each y neighbour with both along z.
#pragma unroll
            for (int c = 0; c < DESCRIPTOR_CHANNELS; ++c) {
                const float difference = c < 8 ? values[c / 4] - values[2 + c % 4] : values[c / 2 - 2] - values[4 + c % 2];
                sums[c] += weight * difference * difference;
            }
        }
    }
#pragma unroll
    for (int c = 0; c < DESCRIPTOR_CHANNELS; ++c) out.channel(c)[pooled.index] = sums[c];
}

extern "C" __global__ void normalise_distances(Stack distances, Band along_z, float floor_squared, Stack out) {
    const Voxel v = own_voxel(out);
    if (!v.exists) return;
    float values[DESCRIPTOR_CHANNELS] = {};
    for (int k = 0; k < along_z.taps; ++k) {
        const float weight = along_z.weights[v.z * along_z.taps + k];
        const int i = distances.at(along_z.starts[v.z] + k, v.y, v.x);
#pragma unroll
        for (int c = 0; c < DESCRIPTOR_CHANNELS; ++c) values[c] += weight * distances.channel(c)[i];
    }
    float least = values[0], sum = 0;
#pragma unroll
    for (int c = 0; c < DESCRIPTOR_CHANNELS; ++c) {
        least = fminf(least, values[c]);
        sum += values[c];
    }
    const float scale = sum / DESCRIPTOR_CHANNELS - least + floor_squared;
#pragma unroll
    for (int c = 0; c < DESCRIPTOR_CHANNELS; ++c) out.channel(c)[v.index] = scale / (scale + values[c] - least);
}
