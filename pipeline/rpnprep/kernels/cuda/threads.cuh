// How work is spread over threads, and how they combine their values.
// Real, THREADS and the other tuned sizes are defined by source.py, for Python's use too.

using int64 = long long;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

// Takes the threads in a block, and optionally the blocks that a multiprocessor must fit.
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

// blockIdx.x is the image or list, and the blocks along y share its items. A warp takes adjacent ones.
#define FOR_EACH_ITEM(item, count) \
  for (int64 item = blockIdx.y * blockDim.x + threadIdx.x; item < (count); item += gridDim.y * blockDim.x)

__device__ int lane() { return threadIdx.x % WARP; }
__device__ int warp() { return threadIdx.x / WARP; }
__device__ int warps() { return blockDim.x / WARP; }

__device__ int lowest_bit(unsigned word) { return __ffs(word) - 1; }

// The whole warp calls this.
template <class Value>
__device__ Value warp_max(Value value) {
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

struct Sum {
  int before;  // over the threads with a lower number
  int total;
};

// The whole block calls this. It is also a barrier.
__device__ Sum block_sum(int value) {
  __shared__ int warp_totals[WARP];
  int running = value;
  for (int distance = 1; distance < WARP; distance *= 2) {
    const int lower = __shfl_up_sync(ALL_LANES, running, distance);
    if (lane() >= distance) running += lower;
  }
  __syncthreads();  // the previous call may still be reading
  if (lane() == WARP - 1) warp_totals[warp()] = running;
  __syncthreads();

  Sum sum = {running - value, 0};
  for (int other = 0; other < warps(); ++other) {
    if (other < warp()) sum.before += warp_totals[other];
    sum.total += warp_totals[other];
  }
  return sum;
}
