// Greedy NMS of many sorted lists at once, a slab of candidates at a time.
//
// For each slab, `filter_slab` compares the candidates with the boxes kept so far, on the whole GPU. Most
// real ones lose there. `settle_slab` compares those left with each other, and moves the survivors to the
// end of the kept boxes, which gather at the front of the list. Suppressed boxes are never compared again,
// a list stops at its limit, and the scratch memory does not grow with a list's length.
#include "lists.cuh"

constexpr int SLAB_WORDS = SLAB / WARP;

struct Suppression {
  Lists lists;
  float threshold, offset;
  int limit;
  bool grouped;         // whether a box suppresses only those of its own group
  const int64* groups;  // by the position in a key
  int* kept;         // (lists,) starts at 0
  unsigned* beaten;  // (lists, SLAB_WORDS) bits: the slab's candidates that a kept box suppresses
  unsigned* rivals;  // (lists, SLAB_WORDS, SLAB) bits: for each of the others, the earlier ones that would
};

__device__ bool is_finished(Suppression nms, int list, int next) {
  return next >= nms.lists.counts[list] || nms.kept[list] >= nms.limit;
}

__device__ unsigned& rivals_of(Suppression nms, int list, int slot, int word) {
  return nms.rivals[(size_t(list) * SLAB_WORDS + word) * SLAB + slot];
}

__device__ bool in_one_group(Suppression nms, const Key* one, const Key* other) {
  return !nms.grouped || nms.groups[position_in(*one)] == nms.groups[position_in(*other)];
}

// A bit for each of the first `count` of 32 boxes that would suppress `own`.
__device__ unsigned suppressors(const Box* boxes, const float* areas, const Key* keys, int count, Box own,
                                const Key* own_key, Suppression nms) {
  // Rounding is monotonic, so shared / both can exceed the threshold only if shared >= threshold * both.
  // That leaves this loop without a branch, and few pairs to divide.
  const float own_area = area(own, nms.offset);
  unsigned suspects = 0;
#pragma unroll
  for (int each = 0; each < WARP; ++each) {
    const float shared = intersection(boxes[each], own, nms.offset), both = areas[each] + own_area - shared;
    suspects |= unsigned(shared >= nms.threshold * both) << each;
  }
  if (count < WARP) suspects &= (1u << count) - 1;

  unsigned found = 0;
  for (; suspects; suspects &= suspects - 1) {
    const int each = lowest_bit(suspects);
    if (iou(boxes[each], own, nms.offset) > nms.threshold && in_one_group(nms, keys + each, own_key))
      found |= 1u << each;
  }
  return found;
}

// One block for each 32 candidates, a lane each. Its warps share out the kept boxes.
KERNEL(FILTER_THREADS)
filter_slab(Suppression nms, int first) {
  __shared__ Box others[FILTER_THREADS];
  __shared__ float areas[FILTER_THREADS];
  __shared__ unsigned beaten;
  const int list = blockIdx.x, start = first + blockIdx.y * WARP, tile = warp() * WARP;
  if (is_finished(nms, list, start)) return;
  const int kept = nms.kept[list];
  const Box* boxes = nms.lists.boxes + nms.lists.offsets[list];
  const Key* keys = nms.lists.keys + nms.lists.offsets[list];
  const int row = min(start + lane(), nms.lists.counts[list] - 1);
  const Box own = boxes[row];
  if (threadIdx.x == 0) beaten = 0;
  __syncthreads();

  bool lost = false;
  for (int next = tile; next < kept; next += FILTER_THREADS) {
    const Box other = boxes[min(next + lane(), kept - 1)];
    others[threadIdx.x] = other;
    areas[threadIdx.x] = area(other, nms.offset);
    __syncwarp();
    if (!lost) lost = suppressors(others + tile, areas + tile, keys + next, kept - next, own, keys + row, nms);
    __syncwarp();
  }
  const unsigned losers = __ballot_sync(ALL_LANES, lost);
  if (lane() == 0) atomicOr(&beaten, losers);
  __syncthreads();
  if (threadIdx.x == 0) nms.beaten[size_t(list) * SLAB_WORDS + blockIdx.y] = beaten;
}

// A slab's candidates that no kept box suppresses, side by side.
struct Entrants {
  Box boxes[SLAB];
  Key keys[SLAB];
  float areas[SLAB];
};

// The whole block calls this. A warp takes 32 entrants against 32 earlier ones at a time.
__device__ void find_rivals(Suppression nms, int list, const Entrants& entrants, int count) {
  const int words = (count + WARP - 1) / WARP;
  for (int pair = warp(); pair < words * words; pair += warps()) {
    const int slot = pair / words * WARP + lane(), word = pair % words, tile = word * WARP;
    if (tile > slot || slot >= count) continue;
    rivals_of(nms, list, slot, word) =
        suppressors(entrants.boxes + tile, entrants.areas + tile, entrants.keys + tile, slot - tile,
                    entrants.boxes[slot], entrants.keys + slot, nms);
  }
}

// Whether this thread's entrant is kept. The whole block calls this.
//
// An entrant stands if none of its rivals does, and every round applies that to all at once. Rivals
// come earlier, so round n settles at least the first n, and the only fixed point is the greedy result.
// The rounds needed are as many as the longest chain of rivals, which is short for real boxes.
__device__ bool survives(Suppression nms, int list, bool entered) {
  __shared__ unsigned standing[SLAB_WORDS];
  bool stands = entered, stood;
  do {
    const unsigned votes = __ballot_sync(ALL_LANES, stands);
    if (lane() == 0) standing[warp()] = votes;
    __syncthreads();
    stood = stands;
    if (entered) {
      unsigned rivals = 0;
      for (int word = 0; word <= warp(); ++word)
        rivals |= rivals_of(nms, list, threadIdx.x, word) & standing[word];
      stands = rivals == 0;
    }
  } while (__syncthreads_or(stands != stood));
  return stands;
}

// One block per list. A thread takes one of the candidates from `first` to `stop`, and then one entrant.
// Without the 1, the compiler spills registers on some cards, to fit more blocks.
KERNEL(SLAB, 1)
settle_slab(Suppression nms, int first, int stop) {
  __shared__ Entrants entrants;
  const int list = blockIdx.x, row = first + threadIdx.x, kept = nms.kept[list];
  if (is_finished(nms, list, first)) return;
  Key* keys = nms.lists.keys + nms.lists.offsets[list];
  Box* boxes = nms.lists.boxes + nms.lists.offsets[list];
  const Key key = row < min(stop, nms.lists.counts[list]) ? keys[row] : DROPPED;
  const bool enters =
      key != DROPPED && !(kept && nms.beaten[size_t(list) * SLAB_WORDS + warp()] >> lane() & 1);
  const Sum entered = block_sum(enters);
  if (enters) {
    entrants.keys[entered.before] = key;
    entrants.boxes[entered.before] = boxes[row];
    entrants.areas[entered.before] = area(boxes[row], nms.offset);
  }
  __syncthreads();

  find_rivals(nms, list, entrants, entered.total);
  const bool stays = survives(nms, list, int(threadIdx.x) < entered.total);
  const Sum survivors = block_sum(stays);
  if (stays) {
    keys[kept + survivors.before] = entrants.keys[threadIdx.x];
    boxes[kept + survivors.before] = entrants.boxes[threadIdx.x];
  }
  if (threadIdx.x == 0) nms.kept[list] = min(kept + survivors.total, nms.limit);
}

// The rest makes one list out of a caller's boxes, and reads the result from it.

KERNEL(THREADS)
key_scores(const float* scores, int count, Lists lists) {
  if (blockIdx.y == 0 && threadIdx.x == 0) lists.counts[0] = count;
  FOR_EACH_ITEM(row, count) lists.unsorted[row] = key_of(rank_of(scores[row]), row);
}

KERNEL(THREADS)
gather_boxes(const Box* boxes, const float* scores, Lists lists, int* not_finite) {
  FOR_EACH_ITEM(row, lists.counts[0]) {
    const Box own = lists.boxes[row] = boxes[position_in(lists.keys[row])];
    // Zero times infinity is NaN.
    if (0 * own.x1 + 0 * own.y1 + 0 * own.x2 + 0 * own.y2 + 0 * scores[row] != 0) atomicMax(not_finite, 1);
  }
}

KERNEL(THREADS)
list_positions(const Key* keys, int count, int64* positions) {
  FOR_EACH_ITEM(row, count) positions[row] = position_in(keys[row]);
}
