// Until no cell's Jacobian is under `safe`, each corner of such a cell becomes the mean of itself and its six
// neighbours. Cells are named by their first corner. Only those at a suspect node, and then those round a change,
// are visited. One block does all rounds, so the host waits for none.

__device__ inline Voxel voxel_beside(const Stack& s, const Voxel& v, int dx, int dy, int dz) {
    return voxel_at(s, min(max(v.x + dx, 0), s.nx - 1), min(max(v.y + dy, 0), s.ny - 1), min(max(v.z + dz, 0), s.nz - 1));
}

// In the middle of the cell, where the spline's slopes are steepest.
__device__ inline float cell_jacobian(const Stack& field, const Voxel& cell, const Constants& spacing) {
    float m[3][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
        const int i = voxel_beside(field, cell, corner & 1, corner >> 1 & 1, corner >> 2).index;
#pragma unroll
        for (int k = 0; k < 9; ++k)
            m[k / 3][k % 3] += (corner >> k % 3 & 1 ? 0.25f : -0.25f) / spacing[k % 3] * field.channel(k / 3)[i];
    }
    return determinant(m);
}

// The voxels of a cube from `first` to `last` steps away, unless they have been listed in this round.
__device__ inline void enlist(
    const Stack& s, const Voxel& v, int first, int last, int round, int* stamps, int* list, int* count
) {
    for (int dz = first; dz <= last; ++dz)
        for (int dy = first; dy <= last; ++dy)
            for (int dx = first; dx <= last; ++dx) {
                const int i = voxel_beside(s, v, dx, dy, dz).index;
                if (atomicExch(stamps + i, round) != round) list[atomicAdd(count, 1)] = i;
            }
}

// `work` has eight channels, of which the first two are 0.
extern "C" __global__ void __launch_bounds__(LONE_BLOCK) unfold(
    Stack jacobian, Constants spacing, float suspect, float safe, float rounds, Stack work, Stack field
) {
    __shared__ int node_count, next_count;
    int *cell_stamps = (int*)work.channel(0), *node_stamps = (int*)work.channel(1), *nodes = (int*)work.channel(2);
    int *cells = (int*)work.channel(3), *next = (int*)work.channel(4);
    const int first = threadIdx.x, step = blockDim.x;
    if (first == 0) next_count = 0;
    __syncthreads();
    for (int i = first; i < field.voxels(); i += step)
        if (jacobian.data[i] < suspect) enlist(field, voxel_of(field, i), -1, 0, -1, cell_stamps, cells, &next_count);
    __syncthreads();
    for (int round = 1; round <= (int)rounds; ++round) {
        const int cell_count = next_count;
        __syncthreads();
        if (first == 0) node_count = next_count = 0;
        __syncthreads();
        for (int k = first; k < cell_count; k += step) {
            const Voxel cell = voxel_of(field, cells[k]);
            if (!(cell_jacobian(field, cell, spacing) < safe)) continue;
            enlist(field, cell, 0, 1, round, node_stamps, nodes, &node_count);
            enlist(field, cell, -1, 1, round, cell_stamps, next, &next_count);
        }
        __syncthreads();
        if (node_count == 0) return;
        for (int k = first; k < node_count; k += step) {
            const Neighbours n = neighbours_of(field, voxel_of(field, nodes[k]));
            for (int c = 0; c < 3; ++c) {
                const float* u = field.channel(c);
                float sum = u[nodes[k]];
#pragma unroll
                for (int axis = 0; axis < 3; ++axis) sum += u[n.before[axis]] + u[n.after[axis]];
                work.channel(5 + c)[k] = sum / 7;
            }
        }
        __syncthreads();
        for (int k = first; k < node_count; k += step)
            for (int c = 0; c < 3; ++c) field.channel(c)[nodes[k]] = work.channel(5 + c)[k];
        int* const spent = cells;
        cells = next, next = spent;
    }
}
