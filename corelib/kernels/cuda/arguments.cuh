// What every kernel takes, and how a thread finds its voxel. Most kernels run one thread per output voxel,
// with x fastest, so that a warp reads and writes consecutive floats.

// A contiguous (channels, z, y, x) array. A single channel has at most 2^30 voxels.
struct Stack {
    float* data;
    int channels, nz, ny, nx;

    __device__ long long voxels() const { return (long long)nz * ny * nx; }
    __device__ int at(int z, int y, int x) const { return (z * ny + y) * nx + x; }
    __device__ float* channel(int c) const { return data + c * voxels(); }
};

// output[j] = sum over k of weights[j * taps + k] * input[starts[j] + k]
struct Band {
    const int* starts;
    const float* weights;
    int size, taps;
};

// A few numbers, passed by value so that they need no transfer of their own.
struct Constants {
    float values[24];
    int count;

    __device__ float operator[](int i) const { return values[i]; }
};

// The threads of a kernel that runs as a single block, so that they can wait for each other.
constexpr int LONE_BLOCK = 1024;

struct Voxel {
    int x, y, z, index;
    bool exists;
};

__device__ inline long long thread_number() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline Voxel voxel_at(const Stack& stack, int x, int y, int z) { return {x, y, z, stack.at(z, y, x), true}; }

// Divisions are of 32 bits; a GPU takes several times as long for 64.
__device__ inline Voxel voxel_of(const Stack& stack, long long number) {
    const int index = (int)number, row = index / stack.nx;
    return {index - row * stack.nx, row % stack.ny, row / stack.ny, index, number < stack.voxels()};
}

__device__ inline Voxel own_voxel(const Stack& stack) { return voxel_of(stack, thread_number()); }

// Calls `visit` with the flat index and the weight of each voxel of `source` that three bands sum for `v`.
template <class Visit>
__device__ inline void for_each_tap(
    const Stack& source, const Band& x, const Band& y, const Band& z, const Voxel& v, Visit visit
) {
    const int first = source.at(z.starts[v.z], y.starts[v.y], x.starts[v.x]);
    for (int k = 0; k < z.taps; ++k) {
        for (int j = 0; j < y.taps; ++j) {
            const float share = z.weights[v.z * z.taps + k] * y.weights[v.y * y.taps + j];
            for (int i = 0; i < x.taps; ++i) visit(first + source.at(k, j, i), share * x.weights[v.x * x.taps + i]);
        }
    }
}

__device__ inline float determinant(const float m[3][3]) {
    return m[0][0] * (m[1][1] * m[2][2] - m[1][2] * m[2][1]) - m[0][1] * (m[1][0] * m[2][2] - m[1][2] * m[2][0])
           + m[0][2] * (m[1][0] * m[2][1] - m[1][1] * m[2][0]);
}

// Flat indices of the neighbours before and after a voxel along x, y and z, held at the faces.
struct Neighbours {
    int before[3], after[3];
};

__device__ inline Neighbours neighbours_of(const Stack& s, const Voxel& v, int dx = 1, int dy = 1, int dz = 1) {
    return {
        {s.at(v.z, v.y, max(v.x - dx, 0)), s.at(v.z, max(v.y - dy, 0), v.x), s.at(max(v.z - dz, 0), v.y, v.x)},
        {s.at(v.z, v.y, min(v.x + dx, s.nx - 1)), s.at(v.z, min(v.y + dy, s.ny - 1), v.x),
         s.at(min(v.z + dz, s.nz - 1), v.y, v.x)},
    };
}

// The mean of two images' central differences along one axis, per millimetre.
__device__ inline float mean_slope(const float* a, const float* b, const Neighbours& n, int axis, float spacing) {
    return 0.25f / spacing * ((a[n.after[axis]] - a[n.before[axis]]) + (b[n.after[axis]] - b[n.before[axis]]));
}
