// J = det(I + (du/d index)(d index/d world)), by central differences, one-sided at the faces.
// Moves 16 bytes per voxel.

extern "C" __global__ void jacobian(Stack field, Constants world_to_index, Stack out) {
    const Voxel v = own_voxel(out);
    if (!v.exists) return;
    const Neighbours n = neighbours_of(field, v);
    float m[3][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const float per_voxel = n.before[axis] != v.index && n.after[axis] != v.index ? 0.5f : 1.0f;
#pragma unroll
        for (int row = 0; row < 3; ++row) {
            const float slope = per_voxel * (field.channel(row)[n.after[axis]] - field.channel(row)[n.before[axis]]);
#pragma unroll
            for (int column = 0; column < 3; ++column) m[row][column] += slope * world_to_index[3 * axis + column];
        }
    }
    out.data[v.index] = determinant(m);
}
