// Arithmetic on each voxel by itself, in one pass.

// v <- (clip(v, low, high) - origin) gain, and NaN stays. Moves 8 bytes per voxel.
extern "C" __global__ void rescale(float low, float high, float origin, float gain, Stack values) {
    const long long i = thread_number();
    if (i >= values.voxels()) return;
    for (int c = 0; c < values.channels; ++c) {
        const float value = values.channel(c)[i];
        values.channel(c)[i] = ((value < low ? low : value > high ? high : value) - origin) * gain;
    }
}

// Of three channels. Moves 16 bytes per voxel.
extern "C" __global__ void lengths(Stack vectors, Stack out) {
    const long long i = thread_number();
    if (i >= out.voxels()) return;
    const float x = vectors.channel(0)[i], y = vectors.channel(1)[i], z = vectors.channel(2)[i];
    out.data[i] = sqrtf(x * x + y * y + z * z);
}

// Both images, with 0 where either is not finite, and 1 where both are. Moves 20 bytes per voxel.
extern "C" __global__ void in_common(Stack first, Stack second, Stack out) {
    const long long i = thread_number();
    if (i >= out.voxels()) return;
    const bool shared = isfinite(first.data[i] + second.data[i]);
    out.channel(0)[i] = shared ? first.data[i] : 0.0f;
    out.channel(1)[i] = shared ? second.data[i] : 0.0f;
    out.channel(2)[i] = shared ? 1.0f : 0.0f;
}

// m(first) - m(second), with m = limit r^2 / (r^2 + limit) and r the difference from the fixed image. NaN gives 0.
// Moves 16 bytes per voxel.
extern "C" __global__ void match_gain(Stack fixed, Stack first, Stack second, float limit, Stack out) {
    const long long i = thread_number();
    if (i >= out.voxels()) return;
    const float a = first.data[i] - fixed.data[i], b = second.data[i] - fixed.data[i];
    const float gain = limit * (a * a / (a * a + limit) - b * b / (b * b + limit));
    out.data[i] = isnan(gain) ? 0.0f : gain;
}
