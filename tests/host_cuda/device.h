// The part of CUDA C that the kernels use, for g++. Like NVRTC, it offers no standard library.
#pragma once
#include "scheduler.h"

using size_t = decltype(sizeof 0);

#define __global__
#define __device__ static
#define __launch_bounds__(...)
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static  // variables in a named section would get no red zones
#else
#define __shared__ static __attribute__((section("shared")))
#endif

#define CALLER host_cuda::Site site = {__builtin_FILE(), __builtin_LINE()}

template <class To, class From>
inline To same_bits(From from) {
  To to = {};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

inline int __float_as_int(float value) { return same_bits<int>(value); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __ffs(int word) { return __builtin_ffs(word); }

// Like CUDA's, they prefer a number to NaN. Unlike CUDA's, they refuse mixed types.
template <class Number>
inline Number min(Number a, Number b) {
  return b != b || a < b ? a : b;
}
template <class Number>
inline Number max(Number a, Number b) {
  return b != b || a > b ? a : b;
}

extern "C" double ceil(double), floor(double), rint(double), fabs(double);

// Fibers only take turns at barriers and warp operations, so any update is atomic.
inline int atomicAdd(int* address, int value) { return (*address += value) - value; }
inline void atomicOr(unsigned* address, unsigned value) { *address |= value; }
inline void atomicMax(int* address, int value) { *address = max(*address, value); }

inline void __syncthreads(CALLER) { host_cuda::meet_block(false, site); }
inline int __syncthreads_or(int flag, CALLER) { return host_cuda::meet_block(flag, site); }
inline void __syncwarp(unsigned mask = 0xFFFFFFFF, CALLER) { host_cuda::meet_warp(mask, 0, site); }

inline unsigned __ballot_sync(unsigned mask, int vote, CALLER) {
  const unsigned long long* votes = host_cuda::meet_warp(mask, vote != 0, site);
  unsigned word = 0;
  for (int lane = 0; lane < 32; ++lane) word |= unsigned(votes[lane]) << lane;
  return word;
}

template <class Value>
inline Value __shfl_sync(unsigned mask, Value value, int lane, CALLER) {
  static_assert(sizeof(Value) == 4 || sizeof(Value) == 8);
  return same_bits<Value>(host_cuda::meet_warp(mask, same_bits<unsigned long long>(value), site)[lane & 31]);
}

template <class Value>
inline Value __shfl_xor_sync(unsigned mask, Value value, int bits, CALLER) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits, site);
}

template <class Value>
inline Value __shfl_up_sync(unsigned mask, Value value, unsigned distance, CALLER) {
  return __shfl_sync(mask, value, threadIdx.x % 32 >= distance ? threadIdx.x - distance : threadIdx.x, site);
}
