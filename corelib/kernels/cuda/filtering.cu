// out = operand <operation> (X Y Z (source factor)), for a band along each axis.
// Moves 4 bytes for each value of each array. A thread's taps overlap its neighbours', and come from the cache.

enum Operation { ADD = 1, SUBTRACT, MULTIPLY, DIVIDE, KEEP };

__device__ inline float combined(float first, int operation, float second) {
    switch (operation) {
        case ADD: return first + second;
        case SUBTRACT: return first - second;
        case MULTIPLY: return first * second;
        case DIVIDE: return first / second;
        default: return second > 0 ? first : nanf("");
    }
}

// An empty `factor` is 1. `operand` may have one channel, or be `out`.
extern "C" __global__ void filter_axes(
    Stack source, Stack factor, Band along_x, Band along_y, Band along_z, float operation, Stack operand, Stack out
) {
    const Voxel v = own_voxel(out);
    if (!v.exists) return;
    for (int c = 0; c < out.channels; ++c) {
        const float *values = source.channel(c), *factors = factor.channel(c);
        float sum = 0;
        for_each_tap(source, along_x, along_y, along_z, v, [&](int i, float weight) {
            sum += weight * (factor.channels ? values[i] * factors[i] : values[i]);
        });
        if (operation != 0) sum = combined(operand.channel(operand.channels > 1 ? c : 0)[v.index], (int)operation, sum);
        out.channel(c)[v.index] = sum;
    }
}
