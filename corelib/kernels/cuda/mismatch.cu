// m(first) - m(second), with m = most r^2 / (r^2 + most) and r the difference from the fixed image. NaN gives 0.
// Moves 16 bytes per voxel.

extern "C" __global__ void match_gain(Stack fixed, Stack first, Stack second, float most, Stack out) {
    const long long i = thread_number();
    if (i >= out.voxels()) return;
    const float a = first.data[i] - fixed.data[i], b = second.data[i] - fixed.data[i];
    const float gain = most * (a * a / (a * a + most) - b * b / (b * b + most));
    out.data[i] = isnan(gain) ? 0.0f : gain;
}
