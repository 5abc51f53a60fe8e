// Enough of CUDA to build the kernels as host C++. Threads run one after another. Those of a lone
// block run each until its next barrier, so that a missing barrier shows.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include <ucontext.h>

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static
using std::isfinite;
using std::isnan;
using std::max;
using std::min;

struct Dimensions { unsigned x; };
static Dimensions gridDim, blockIdx, blockDim, threadIdx;

inline int atomicExch(int* address, int value) { return std::exchange(*address, value); }
inline int atomicAdd(int* address, int value) { return std::exchange(*address, *address + value); }

static std::vector<ucontext_t> fibres;
static ucontext_t scheduler;
static std::function<void()> body;
static unsigned waiting;

// Among several blocks it does nothing, so they must not depend on it.
inline void __syncthreads() {
    if (fibres.empty()) return;
    ++waiting;
    swapcontext(&fibres[threadIdx.x], &scheduler);
}

// False if only some of the threads reach a barrier, which hangs a GPU.
inline bool run_lone_block() {
    constexpr std::size_t room = 1 << 15;
    static std::vector<char> stacks(1024 * room);
    fibres.resize(blockDim.x);
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
        getcontext(&fibres[thread]);
        fibres[thread].uc_stack.ss_sp = &stacks[thread * room];
        fibres[thread].uc_stack.ss_size = room;
        fibres[thread].uc_link = &scheduler;
        makecontext(&fibres[thread], [] { body(); }, 0);
    }
    do {
        waiting = 0;
        for (threadIdx.x = blockDim.x; threadIdx.x-- > 0;) swapcontext(&scheduler, &fibres[threadIdx.x]);
    } while (waiting == blockDim.x);
    fibres.clear();
    return waiting == 0;
}

template <class T> T argument(const void* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

template <class... A, std::size_t... I>
bool run_threads(void (*kernel)(A...), unsigned blocks, unsigned threads, void** values, std::index_sequence<I...>) {
    gridDim.x = blocks, blockDim.x = threads, blockIdx.x = 0;
    if (blocks == 1 && threads == 1024) {
        body = [=] { kernel(argument<A>(values[I])...); };
        return run_lone_block();
    }
    // Backwards, so that a kernel which depends on the order of its threads disagrees with the reference.
    for (blockIdx.x = blocks; blockIdx.x-- > 0;)
        for (threadIdx.x = threads; threadIdx.x-- > 0;) kernel(argument<A>(values[I])...);
    return true;
}

// A GPU reads whatever bytes it is given. Here, a wrong count, size or kind of argument returns false.
// A size is negative for a floating-point number.
template <class... A>
bool launch(void (*kernel)(A...), unsigned blocks, unsigned threads, int count, const int* sizes, void** values) {
    const int expected[] = {(std::is_floating_point_v<A> ? -1 : 1) * int(sizeof(A))...};
    if (count != sizeof...(A) || !std::equal(sizes, sizes + count, expected)) return false;
    return run_threads(kernel, blocks, threads, values, std::index_sequence_for<A...>{});
}

#define LAUNCHER(name) \
    extern "C" bool launch_##name(unsigned blocks, unsigned threads, int count, const int* sizes, void** values) { \
        return launch(name, blocks, threads, count, sizes, values); \
    }
