// Greedy NMS of many sorted lists at once, a slab of candidates at a time.
//
// For each slab, `compare_slab` does the IoU work on the whole GPU: against the boxes kept so far, and
// within the slab. `settle_slab` then decides the slab, and moves its survivors to the end of the kept
// boxes, which gather at the front of the list. Suppressed boxes are never compared again, a list stops
// at its limit, and the scratch memory does not grow with a list's length.
#include "lists.cuh"

constexpr int SLAB_WORDS = SLAB / WARP;

struct Suppression {
  Lists lists;
  float threshold, offset;
  int limit;
  int* kept;         // (lists,) starts at 0
  unsigned* beaten;  // (lists, SLAB_WORDS) bits: the slab's candidates that a kept box suppresses
  unsigned* rivals;  // (lists, SLAB_WORDS, SLAB) bits: for each candidate, the earlier ones that would
};

__device__ bool is_finished(Suppression nms, int list, int next) {
  return next >= nms.lists.counts[list] || nms.kept[list] >= nms.limit;
}

__device__ unsigned& rivals_of(Suppression nms, int list, int slot, int word) {
  return nms.rivals[(size_t(list) * SLAB_WORDS + word) * SLAB + slot];
}

// A bit for each of the first 32 of `count` boxes that would suppress `own`. The whole warp calls this.
__device__ unsigned suppressors(const Box* others, int count, Box own, Suppression nms) {
  __shared__ Box all_boxes[COMPARE_THREADS];
  __shared__ float all_areas[COMPARE_THREADS];
  const Box other = others[min(lane(), count - 1)];
  __syncwarp();  // the previous call may still be reading
  all_boxes[threadIdx.x] = other;
  all_areas[threadIdx.x] = area(other, nms.offset);
  __syncwarp();
  const Box* boxes = all_boxes + warp() * WARP;
  const float* areas = all_areas + warp() * WARP;

  // Rounding is monotonic, so shared / both can exceed the threshold only if shared >= threshold * both.
  // That leaves this loop without a branch, and few pairs to divide.
  const float own_area = area(own, nms.offset);
  unsigned suspects = 0;
#pragma unroll
  for (int each = 0; each < WARP; ++each) {
    const float shared = intersection(boxes[each], own, nms.offset), both = areas[each] + own_area - shared;
    suspects |= unsigned(shared >= nms.threshold * both) << each;
  }

  unsigned found = 0;
  for (; suspects; suspects &= suspects - 1) {
    const int each = lowest_bit(suspects);
    if (each < count && iou(boxes[each], own, nms.offset) > nms.threshold) found |= 1u << each;
  }
  return found;
}

// One block for each 32 candidates, a lane each. Its warps share out the boxes to compare them with.
KERNEL(COMPARE_THREADS)
compare_slab(Suppression nms, int first) {
  __shared__ unsigned beaten;
  const int list = blockIdx.x, own_word = blockIdx.y, slot = own_word * WARP + lane();
  if (is_finished(nms, list, first + own_word * WARP)) return;
  const int kept = nms.kept[list], left = nms.lists.counts[list] - first;
  const Box* boxes = nms.lists.boxes + nms.lists.offsets[list];
  const Box own = boxes[first + min(slot, left - 1)];
  if (threadIdx.x == 0) beaten = 0;
  __syncthreads();

  bool lost = false;
  for (int start = warp() * WARP; start < kept; start += COMPARE_THREADS) {
    lost |= suppressors(boxes + start, kept - start, own, nms) != 0;
  }
  const unsigned losers = __ballot_sync(ALL_LANES, lost);
  if (lane() == 0) atomicOr(&beaten, losers);

  for (int word = warp(); word <= own_word; word += warps()) {
    const unsigned earlier = word < own_word ? ALL_LANES : (1u << lane()) - 1;
    rivals_of(nms, list, slot, word) =
        suppressors(boxes + first + word * WARP, left - word * WARP, own, nms) & earlier;
  }
  __syncthreads();
  if (threadIdx.x == 0) nms.beaten[size_t(list) * SLAB_WORDS + own_word] = beaten;
}

// Whether this thread's candidate is kept. The whole block calls this.
//
// A candidate stands if none of its rivals does, and every round applies that to all at once. Rivals
// come earlier, so round n settles at least the first n, and the only fixed point is the greedy result.
// The rounds needed are as many as the longest chain of rivals, which is short for real boxes.
__device__ bool survives(Suppression nms, int list, bool eligible) {
  __shared__ unsigned standing[SLAB_WORDS];
  bool stands = eligible, stood;
  do {
    const unsigned votes = __ballot_sync(ALL_LANES, stands);
    if (lane() == 0) standing[warp()] = votes;
    __syncthreads();
    stood = stands;
    if (eligible) {
      unsigned rivals = 0;
      for (int word = 0; word <= warp(); ++word)
        rivals |= rivals_of(nms, list, threadIdx.x, word) & standing[word];
      stands = rivals == 0;
    }
  } while (__syncthreads_or(stands != stood));
  return stands;
}

// One block a list, one thread a candidate.
KERNEL(SLAB)
settle_slab(Suppression nms, int first) {
  const int list = blockIdx.x, row = first + threadIdx.x, kept = nms.kept[list];
  if (is_finished(nms, list, first)) return;
  Key* keys = nms.lists.keys + nms.lists.offsets[list];
  Box* boxes = nms.lists.boxes + nms.lists.offsets[list];
  const Key key = row < nms.lists.counts[list] ? keys[row] : DROPPED;
  const bool eligible = key != DROPPED && !(nms.beaten[size_t(list) * SLAB_WORDS + warp()] >> lane() & 1);
  const Box box = eligible ? boxes[row] : Box{};

  // These barriers also come between every read above and every write below.
  const bool stays = survives(nms, list, eligible);
  const Sum survivors = block_sum(stays);
  if (stays) {
    keys[kept + survivors.before] = key;
    boxes[kept + survivors.before] = box;
  }
  if (threadIdx.x == 0) nms.kept[list] = min(kept + survivors.total, nms.limit);
}

// The rest makes one list out of a caller's boxes, and reads the result from it.

KERNEL(THREADS)
key_scores(const float* scores, Lists lists) {
  FOR_EACH_ITEM(row, lists.counts[0]) lists.unsorted[row] = key_of(rank_of(scores[row]), row);
}

KERNEL(THREADS)
gather_boxes(const Box* boxes, Lists lists) {
  FOR_EACH_ITEM(row, lists.counts[0]) lists.boxes[row] = boxes[position_in(lists.keys[row])];
}

KERNEL(THREADS)
list_positions(const Key* keys, int count, int64* positions) {
  FOR_EACH_ITEM(row, count) positions[row] = position_in(keys[row]);
}
