// out(x) = image(A x + B u(x)), trilinear, where three bands enlarge the stored vectors to u.
// Texture units would round the weights to 8 bits, so they are not used.
// Moves 8 bytes per voxel and channel, and 12 for each stored vector.

// Exact at both ends, unlike a + t (b - a).
__device__ inline float between(float a, float b, float t) { return t * b + (a - t * a); }

// Each row of `matrix` holds four values of A and three of B. `marks` and `plus` may be empty.
extern "C" __global__ void warp(
    Stack image, Stack field, Band along_x, Band along_y, Band along_z, Constants matrix, float margin, float outside,
    Stack marks, Stack plus, Stack out
) {
    const Voxel v = own_voxel(out);
    if (!v.exists) return;
    if (marks.channels && isnan(marks.data[v.index])) {
        out.data[v.index] = outside;
        return;
    }
    float u[3] = {0, 0, 0};
    for_each_tap(field, along_x, along_y, along_z, v, [&](int stored, float weight) {
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) u[axis] += weight * field.channel(axis)[stored];
    });

    const int sizes[3] = {image.nx, image.ny, image.nz}, strides[3] = {1, image.nx, image.nx * image.ny};
    int cell = 0, step[3];
    float t[3];
    bool beyond = false;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const int r = 7 * axis;
        const float position = (matrix[r] * v.x + matrix[r + 1] * v.y + matrix[r + 2] * v.z + matrix[r + 3])
                               + (matrix[r + 4] * u[0] + matrix[r + 5] * u[1] + matrix[r + 6] * u[2]);
        // fmaxf turns NaN into 0, so that it can never index outside the image.
        const float clamped = fminf(fmaxf(position, 0.0f), sizes[axis] - 1.0f);
        const int below = min((int)clamped, max(sizes[axis] - 2, 0));
        t[axis] = clamped - below;
        cell += below * strides[axis];
        step[axis] = sizes[axis] > 1 ? strides[axis] : 0;
        beyond |= fabsf(position - clamped) > margin;
    }

    for (int c = 0; c < image.channels; ++c) {
        const float *front = image.channel(c) + cell, *back = front + step[2];
        const int x = step[0], y = step[1];
        const float near = between(between(front[0], front[x], t[0]), between(front[y], front[y + x], t[0]), t[1]);
        const float far = between(between(back[0], back[x], t[0]), between(back[y], back[y + x], t[0]), t[1]);
        const float value = beyond ? outside : between(near, far, t[2]);
        out.channel(c)[v.index] = plus.channels ? value + plus.channel(c)[v.index] : value;
    }
}
