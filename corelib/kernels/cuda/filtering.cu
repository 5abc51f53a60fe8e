// out[j] = sum_k weights[j, k] source[starts[j] + k], along one axis.
// Moves 4 bytes for each input value and 4 for each output value.

// Shapes are (1, rows, axis, width). Rows include the channels, so offsets here need 64 bits.
extern "C" __global__ void filter_axis(Stack source, Band band, Stack out) {
    const long long number = thread_number();
    if (number >= out.voxels()) return;
    const long long line = number / out.nx, row = line / out.ny;
    const int i = (int)(number - line * out.nx), j = (int)(line - row * out.ny);
    const float* first = source.data + (row * source.ny + band.starts[j]) * source.nx + i;
    float sum = 0;
    for (int k = 0; k < band.taps; ++k) sum += band.weights[j * band.taps + k] * first[(long long)k * source.nx];
    out.data[number] = sum;
}
