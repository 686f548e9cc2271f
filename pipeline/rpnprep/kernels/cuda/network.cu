// The layers of the built-in RPN, on float32 (images, channels, rows, columns) arrays.
// Every output is summed in one fixed order, so it does not depend on the batch or on the card.
#include "threads.cuh"

constexpr int RELU = 1, HARD_SIGMOID = 2, HARD_SWISH = 3;

__device__ float activate(float value, int activation) {
  if (activation == RELU) return max(value, 0.f);
  const float gate = min(max(value * (1.f / 6) + 0.5f, 0.f), 1.f);
  return activation == HARD_SIGMOID ? gate : activation == HARD_SWISH ? value * gate : value;
}

struct Maps {
  float* values;
  int images, channels, rows, cols;
};

struct Convolution {
  int side, stride, padding, dilation, activation;
};

// The weights or sums of four output channels, which load in one instruction.
struct alignas(16) Four {
  float a, b, c, d;
};

__device__ void add_product(Four& sum, Four weights, float value) {
  sum = {sum.a + weights.a * value, sum.b + weights.b * value, sum.c + weights.c * value,
         sum.d + weights.d * value};
}

// Where in an input plane one tap of an output pixel lies, or -1 if that is padding.
__device__ int tap_place(Maps in, Convolution layer, int row, int col, int tap_row, int tap_col) {
  const int y = row * layer.stride - layer.padding + tap_row * layer.dilation;
  const int x = col * layer.stride - layer.padding + tap_col * layer.dilation;
  return 0 <= y && y < in.rows && 0 <= x && x < in.cols ? y * in.cols + x : -1;
}

// A thread sums CONV_PIXELS pixels of CONV_CHANNELS output channels in registers, so that each value it
// loads is used several times. blockIdx.x picks the channels. `weights` is (blocks along x, taps, input
// channels, CONV_CHANNELS), and like `bias` is filled up to whole blocks.
KERNEL(THREADS)
convolve(Maps in, Maps out, Convolution layer, const Four* weights, const Four* bias) {
  constexpr int FOURS = CONV_CHANNELS / 4;
  const int in_plane = in.rows * in.cols, out_plane = out.rows * out.cols, pixels = out.images * out_plane;
  const int spacing = (pixels + CONV_PIXELS - 1) / CONV_PIXELS;  // so that a warp reads adjacent pixels
  FOR_EACH_ITEM(item, spacing) {
    int images[CONV_PIXELS], places[CONV_PIXELS];
    Four sums[CONV_PIXELS][FOURS];
#pragma unroll
    for (int p = 0; p < CONV_PIXELS; ++p) {
      const int pixel = min(int(item) + p * spacing, pixels - 1);
      images[p] = pixel / out_plane, places[p] = pixel % out_plane;
#pragma unroll
      for (int f = 0; f < FOURS; ++f) sums[p][f] = bias[blockIdx.x * FOURS + f];
    }

    const Four* next = weights + size_t(blockIdx.x) * layer.side * layer.side * in.channels * FOURS;
    for (int tap = 0; tap < layer.side * layer.side; ++tap) {
      const float* sources[CONV_PIXELS];
      bool inside[CONV_PIXELS];
#pragma unroll
      for (int p = 0; p < CONV_PIXELS; ++p) {
        const int place = tap_place(in, layer, places[p] / out.cols, places[p] % out.cols, tap / layer.side,
                                    tap % layer.side);
        inside[p] = place >= 0;
        sources[p] = in.values + size_t(images[p]) * in.channels * in_plane + max(place, 0);
      }
#pragma unroll 4
      for (int channel = 0; channel < in.channels; ++channel, next += FOURS) {
#pragma unroll
        for (int p = 0; p < CONV_PIXELS; ++p) {
          const float value = inside[p] ? sources[p][size_t(channel) * in_plane] : 0.f;
#pragma unroll
          for (int f = 0; f < FOURS; ++f) add_product(sums[p][f], next[f], value);
        }
      }
    }

#pragma unroll
    for (int p = 0; p < CONV_PIXELS; ++p) {
      if (item + p * spacing >= pixels) continue;
      float* first = out.values + size_t(images[p]) * out.channels * out_plane + places[p];
#pragma unroll
      for (int own = 0; own < CONV_CHANNELS; ++own) {
        const Four four = sums[p][own / 4];
        const float sum = own % 4 == 0 ? four.a : own % 4 == 1 ? four.b : own % 4 == 2 ? four.c : four.d;
        const int channel = blockIdx.x * CONV_CHANNELS + own;
        if (channel < out.channels) first[size_t(channel) * out_plane] = activate(sum, layer.activation);
      }
    }
  }
}

// blockIdx.x is one channel of one image. `weights` is (channels, taps).
KERNEL(THREADS)
convolve_depthwise(Maps in, Maps out, Convolution layer, const float* weights, const float* bias) {
  const int channel = blockIdx.x % in.channels;
  const float* source = in.values + size_t(blockIdx.x) * in.rows * in.cols;
  FOR_EACH_ITEM(item, out.rows * out.cols) {
    const int row = int(item) / out.cols, col = int(item) % out.cols;
    const float* next = weights + channel * layer.side * layer.side;
    float sum = bias[channel];
    for (int tap_row = 0; tap_row < layer.side; ++tap_row) {
      for (int tap_col = 0; tap_col < layer.side; ++tap_col, ++next) {
        const int place = tap_place(in, layer, row, col, tap_row, tap_col);
        if (place >= 0) sum += *next * source[place];
      }
    }
    out.values[size_t(blockIdx.x) * out.rows * out.cols + item] = activate(sum, layer.activation);
  }
}

// One block per row.
KERNEL(THREADS)
average_rows(const float* rows, int length, float* means) {
  __shared__ float warp_sums[THREADS / WARP];
  float sum = 0;
  for (int each = threadIdx.x; each < length; each += THREADS) sum += rows[size_t(blockIdx.x) * length + each];
  for (int distance = WARP / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  if (lane() == 0) warp_sums[warp()] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int other = 1; other < THREADS / WARP; ++other) sum += warp_sums[other];
  means[blockIdx.x] = sum / length;
}

// Bilinear, to twice the size. Along each axis, an output pixel is 3/4 of the input pixel that it lies in
// and 1/4 of the neighbour on its side. blockIdx.x is one channel of one image.
KERNEL(THREADS)
double_size(Maps in, Maps out) {
  const float* source = in.values + size_t(blockIdx.x) * in.rows * in.cols;
  FOR_EACH_ITEM(item, out.rows * out.cols) {
    const int row = int(item) / out.cols, col = int(item) % out.cols;
    const float* own = source + row / 2 * in.cols;
    const float* other = source + min(max(row / 2 + row % 2 * 2 - 1, 0), in.rows - 1) * in.cols;
    const int x = col / 2, beside = min(max(x + col % 2 * 2 - 1, 0), in.cols - 1);
    out.values[size_t(blockIdx.x) * out.rows * out.cols + item] =
        0.75f * (0.75f * own[x] + 0.25f * own[beside]) + 0.25f * (0.75f * other[x] + 0.25f * other[beside]);
  }
}
