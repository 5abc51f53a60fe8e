// Enough of CUDA to build the kernels as host C++. Threads run one after another, which is faithful
// because the kernels use neither shared memory nor barriers; one that did would not compile here.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
using std::isnan;
using std::max;
using std::min;

struct Dimensions { unsigned x; };
static Dimensions blockIdx, blockDim, threadIdx;

template <class T> T argument(const void* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

template <class... A, std::size_t... I>
void run_threads(void (*kernel)(A...), unsigned blocks, unsigned threads, void** values, std::index_sequence<I...>) {
    blockDim.x = threads;
    // Backwards, so that a kernel which depends on the order of its threads disagrees with the reference.
    for (blockIdx.x = blocks; blockIdx.x-- > 0;)
        for (threadIdx.x = threads; threadIdx.x-- > 0;) kernel(argument<A>(values[I])...);
}

// A GPU reads whatever bytes it is given. Here, a wrong count, size or kind of argument returns false.
// A size is negative for a floating-point number.
template <class... A>
bool launch(void (*kernel)(A...), unsigned blocks, unsigned threads, int count, const int* sizes, void** values) {
    const int expected[] = {(std::is_floating_point_v<A> ? -1 : 1) * int(sizeof(A))...};
    if (count != sizeof...(A) || !std::equal(sizes, sizes + count, expected)) return false;
    run_threads(kernel, blocks, threads, values, std::index_sequence_for<A...>{});
    return true;
}

#define LAUNCHER(name) \
    extern "C" bool launch_##name(unsigned blocks, unsigned threads, int count, const int* sizes, void** values) { \
        return launch(name, blocks, threads, count, sizes, values); \
    }
