// Sort every list's keys in two launches: tiles in shared memory, then all of a list's tiles at once.
#include "lists.cuh"

// The whole block calls this. `size` is a power of two.
__device__ void bitonic_sort(Key* keys, int size) {
  for (int run = 2; run <= size; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (distance - 1)), high = low + distance;
        const Key first = keys[low], second = keys[high];
        const bool ascending = (low & run) == 0;
        if ((first > second) == ascending) {
          keys[low] = second;
          keys[high] = first;
        }
      }
    }
  }
  __syncthreads();
}

KERNEL(SORT_THREADS)
sort_tiles(Lists lists) {
  __shared__ Key tile[TILE];
  const int list = blockIdx.x, count = lists.counts[list];
  for (int start = blockIdx.y * TILE; start < count; start += gridDim.y * TILE) {
    Key* keys = lists.unsorted + lists.offsets[list] + start;
    const int used = min(count - start, TILE);
    int size = 1;
    while (size < used) size *= 2;
    // A thread loads and stores the same slots, so no barrier is needed between tiles.
    for (int slot = threadIdx.x; slot < size; slot += SORT_THREADS)
      tile[slot] = slot < used ? keys[slot] : DROPPED;
    bitonic_sort(tile, size);
    for (int slot = threadIdx.x; slot < used; slot += SORT_THREADS) keys[slot] = tile[slot];
  }
}

// Keys are distinct, so a key's place is the number of keys below it in all the tiles.
KERNEL(THREADS)
merge_tiles(Lists lists) {
  const int list = blockIdx.x, count = lists.counts[list];
  const Key* tiles = lists.unsorted + lists.offsets[list];
  FOR_EACH_ITEM(item, count) {
    const Key key = tiles[item];
    int place = 0;
    for (int start = 0; start < count; start += TILE)
      place += count_below(tiles + start, min(count - start, TILE), key);
    lists.keys[lists.offsets[list] + place] = key;
  }
}
