// Lists of candidates, one for each image and level, and the keys that rank them.
#include "boxes.cuh"
#include "threads.cuh"

// A score's rank above a position. Keys are distinct, and ascend from the best candidate.
using Key = unsigned long long;

// The key of a candidate that failed the filters. No finite score has its rank.
constexpr Key DROPPED = ~Key(0);

// Integer operations only: CuPy compiles with flush-to-zero, under which tiny scores would compare equal.
__device__ unsigned rank_of(float score) {
  constexpr unsigned SIGN = 0x80000000;
  const unsigned bits = __float_as_uint(score);
  return bits > SIGN ? bits : SIGN - 1 - (bits & ~SIGN);  // -0.0 ranks as 0.0
}

__device__ Key key_of(unsigned rank, unsigned position) { return Key(rank) << 32 | position; }
__device__ unsigned rank_in(Key key) { return unsigned(key >> 32); }
__device__ unsigned position_in(Key key) { return unsigned(key); }

// List n is the counts[n] entries from offsets[n].
struct Lists {
  const int64* offsets;
  int* counts;
  Key* unsorted;
  Key* keys;   // ascending
  Box* boxes;  // in the order of `keys`
};

__device__ int count_below(const Key* ascending, int count, Key key) {
  int low = 0, high = count;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (ascending[middle] < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}
