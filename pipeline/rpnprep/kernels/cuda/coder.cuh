// Boxes to regression deltas and back, operation for operation as in cpu/coder.py.
#include "boxes.cuh"

struct Coder {
  float offset;
  bool midpoint;
  float wx, wy, ww, wh;
  float low, high;
};

struct alignas(16) Deltas {
  float dx, dy, dw, dh;
};

struct Extent {
  float x, y;  // the centre
  float width, height;
};

constexpr double LN2 = 0.6931471805599453;

// exp in float64, rounded to float32. CUDA's own differs from the CPU's in the last place.
__device__ float portable_exp(float x) {
  constexpr double TAYLOR[] = {
      1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720,
      1.0 / 120,       1.0 / 24,       1.0 / 6,       1.0 / 2,      1.0,         1.0};
  const double wide = max(double(x), -80.0);  // the result stays a normal float32
  const double doublings = rint(wide * (1 / LN2));
  const double rest = wide - doublings * LN2;
  double series = 0;
#pragma unroll
  for (const double coefficient : TAYLOR) series = series * rest + coefficient;
  return float(series * __longlong_as_double((long long)(int(doublings) + 1023) << 52));
}

// log in float64, rounded to float32.
// With x = m * 2^k and m near 1, log x = k log 2 + 2 atanh((m - 1) / (m + 1)).
__device__ float portable_log(float x) {
  constexpr long long SQRT_HALF_BITS = 0x3FE6A09E667F3BCD, ONE_DOUBLING = 1LL << 52;
  constexpr double ATANH[] = {2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11,
                              2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3,  2.0};
  const long long bits = __double_as_longlong(double(x));
  const long long doublings = (bits - SQRT_HALF_BITS) >> 52;
  const double rest = __longlong_as_double(bits - doublings * ONE_DOUBLING);
  const double ratio = (rest - 1) / (rest + 1);
  double series = 0;
#pragma unroll
  for (const double coefficient : ATANH) series = series * (ratio * ratio) + coefficient;
  return float(int(doublings) * LN2 + series * ratio);
}

__device__ Extent extent_of(Box box, Coder coder) {
  const float width = length(box.x1, box.x2, coder.offset), height = length(box.y1, box.y2, coder.offset);
  const float x = coder.midpoint ? (box.x1 + box.x2) * 0.5f : box.x1 + 0.5f * width;
  const float y = coder.midpoint ? (box.y1 + box.y2) * 0.5f : box.y1 + 0.5f * height;
  return {x, y, width, height};
}

__device__ Deltas encode_box(Box box, Box target, Coder coder) {
  const Extent from = extent_of(box, coder), to = extent_of(target, coder);
  return {
      coder.wx * (to.x - from.x) / from.width,
      coder.wy * (to.y - from.y) / from.height,
      coder.ww * portable_log(to.width / from.width),
      coder.wh * portable_log(to.height / from.height),
  };
}

__device__ float half_side(float side, float growth, Coder coder) {
  return 0.5f * (portable_exp(clamp(growth, coder.low, coder.high)) * side);
}

__device__ Box decode_box(Box box, Deltas deltas, Coder coder) {
  const Extent from = extent_of(box, coder);
  const float x = deltas.dx / coder.wx * from.width + from.x;
  const float y = deltas.dy / coder.wy * from.height + from.y;
  const float half_width = half_side(from.width, deltas.dw / coder.ww, coder);
  const float half_height = half_side(from.height, deltas.dh / coder.wh, coder);
  return {x - half_width, y - half_height, x + half_width, y + half_height};
}
