// From RPN maps to the lists that nms.cu takes, and from what it keeps to each image's proposals.
// There is one list for each image and level. A key's position is the anchor's index in its image.
#include "coder.cuh"
#include "grids.cuh"
#include "lists.cuh"

// Where one level's (cells, shapes) scores and (cells, shapes, 4) deltas lie. Strides count floats.
struct Maps {
  const float* scores;
  int64 score_cell_stride, score_shape_stride;
  const float* deltas;
  int64 delta_cell_stride, delta_shape_stride, delta_stride;
};

struct Bounds {
  float right, bottom, least_side;
};

struct ProposalRule {
  int pre_nms, post_nms;
  float nms_threshold;
  bool filter_first;
  float aspect_range_low, aspect_range_high;
};

struct Proposing {
  Grids grids;
  const int64* first_shapes;  // of each level
  int levels;
  const Maps* maps;      // of each list
  const Bounds* bounds;  // of each image
  ProposalRule rule;
  Coder coder;
};

// What one list is selected from. Its anchors are numbered from 0.
struct Level {
  Maps maps;
  Bounds bounds;
  const Box* base;
  Plane plane;  // of its first shape
  int anchors;
};

__device__ Level level_of(Proposing batch, int list) {
  const int image = list / batch.levels, shape = batch.first_shapes[list % batch.levels];
  const Plane plane = plane_of(batch.grids, image, shape);
  return {batch.maps[list], batch.bounds[image], batch.grids.base + shape, plane,
          plane.rows * plane.cols * plane.per_cell};
}

__device__ float score_of(Level level, int anchor) {
  const int cell = anchor / level.plane.per_cell, shape = anchor % level.plane.per_cell;
  return level.maps.scores[cell * level.maps.score_cell_stride + shape * level.maps.score_shape_stride];
}

// The anchor's box, decoded and clipped.
__device__ Box box_of(Level level, int anchor, Coder coder) {
  const Maps maps = level.maps;
  const int cell = anchor / level.plane.per_cell, shape = anchor % level.plane.per_cell;
  const float* own = maps.deltas + cell * maps.delta_cell_stride + shape * maps.delta_shape_stride;
  const Deltas deltas = {own[0], own[maps.delta_stride], own[2 * maps.delta_stride],
                         own[3 * maps.delta_stride]};
  const Box from =
      anchor_at(level.base[shape], level.plane, cell / level.plane.cols, cell % level.plane.cols);
  const Box box = decode_box(from, deltas, coder);
  const float right = level.bounds.right, bottom = level.bounds.bottom;
  return {clamp(box.x1, 0.f, right), clamp(box.y1, 0.f, bottom), clamp(box.x2, 0.f, right),
          clamp(box.y2, 0.f, bottom)};
}

__device__ bool passes_filters(Box box, Level level, Proposing batch) {
  const float width = length(box.x1, box.x2, batch.coder.offset),
              height = length(box.y1, box.y2, batch.coder.offset);
  if (width < level.bounds.least_side || height < level.bounds.least_side) return false;
  return width / height >= batch.rule.aspect_range_low && width / height <= batch.rule.aspect_range_high;
}

// Every anchor's rank, side by side, so that selection can read them several times at full speed.
struct Ranks {
  const int64* offsets;  // of each list
  unsigned* values;
};

KERNEL(THREADS)
rank_anchors(Proposing batch, int first_list, Ranks ranks) {
  const int list = first_list + blockIdx.x;
  const Level level = level_of(batch, list);
  FOR_EACH_ITEM(anchor, level.anchors) {
    const bool dropped =
        batch.rule.filter_first && !passes_filters(box_of(level, anchor, batch.coder), level, batch);
    ranks.values[ranks.offsets[list] + anchor] =
        dropped ? rank_in(DROPPED) : rank_of(score_of(level, anchor));
  }
}

constexpr int DIGIT_BITS = 10;
static_assert(SELECT_THREADS == 1 << DIGIT_BITS, "each thread looks after one digit");

// A bound that exactly `wanted` of a level's keys do not exceed. The whole block calls this.
//
// Each pass counts the keys of a range by their next digit, and narrows the range to the digit in which
// the wanted ones end. Keys are distinct, so equal scores need no care, only more passes.
__device__ Key cutoff(const unsigned* ranks, Level level, int wanted) {
  __shared__ int tallies[SELECT_THREADS];
  __shared__ int last_digit, wanted_of_last;
  Key low = 0, high = DROPPED;
  int in_range = level.anchors, shift = 64;
  while (wanted < in_range) {
    shift = max(shift - DIGIT_BITS, 0);
    __syncthreads();  // the previous pass may still be reading
    tallies[threadIdx.x] = 0;
    __syncthreads();
    for (int anchor = threadIdx.x; anchor < level.anchors; anchor += SELECT_THREADS) {
      const Key key = key_of(ranks[anchor], level.plane.first + anchor);
      if (low <= key && key <= high) atomicAdd(&tallies[(key - low) >> shift], 1);
    }
    __syncthreads();

    const int tally = tallies[threadIdx.x], before = block_sum(tally).before;
    if (before < wanted && wanted <= before + tally) {
      last_digit = threadIdx.x;
      wanted_of_last = wanted - before;
    }
    __syncthreads();
    low += Key(last_digit) << shift;
    high = low + ((Key(1) << shift) - 1);
    in_range = tallies[last_digit];
    wanted = wanted_of_last;
  }
  return high;
}

// One block per list: fill it with the keys of its top N, in any order.
KERNEL(SELECT_THREADS)
select_top(Proposing batch, int first_list, Ranks all_ranks, Lists lists) {
  __shared__ int count;
  const int list = first_list + blockIdx.x;
  const Level level = level_of(batch, list);
  const unsigned* ranks = all_ranks.values + all_ranks.offsets[list];
  const Key last = cutoff(ranks, level, batch.rule.pre_nms);
  if (threadIdx.x == 0) count = 0;
  __syncthreads();

  Key* keys = lists.unsorted + lists.offsets[list];
  for (int anchor = threadIdx.x; anchor < level.anchors; anchor += SELECT_THREADS) {
    const Key key = key_of(ranks[anchor], level.plane.first + anchor);
    if (key <= last && rank_in(key) != rank_in(DROPPED)) keys[atomicAdd(&count, 1)] = key;
  }
  __syncthreads();
  if (threadIdx.x == 0) lists.counts[list] = count;
}

KERNEL(THREADS)
decode_top(Proposing batch, int first_list, Lists lists) {
  const int list = first_list + blockIdx.x;
  const Level level = level_of(batch, list);
  FOR_EACH_ITEM(item, lists.counts[list]) {
    const int64 row = lists.offsets[list] + item;
    const Box box = box_of(level, position_in(lists.keys[row]) - level.plane.first, batch.coder);
    lists.boxes[row] = box;
    if (!passes_filters(box, level, batch)) lists.keys[row] = DROPPED;
  }
}

struct Proposals {
  Box* boxes;
  float* scores;
  const int64* offsets;
};

// A kept box's place in its image is the number of kept keys below its own, over all the levels.
KERNEL(THREADS)
merge_levels(Proposing batch, Lists lists, const int* kept, Proposals out) {
  const int list = blockIdx.x, image = list / batch.levels;
  const Level level = level_of(batch, list);
  FOR_EACH_ITEM(item, kept[list]) {
    const Key key = lists.keys[lists.offsets[list] + item];
    int place = item;
    for (int other = image * batch.levels; other < (image + 1) * batch.levels; ++other) {
      if (other != list) place += count_below(lists.keys + lists.offsets[other], kept[other], key);
    }
    if (place >= batch.rule.post_nms) continue;
    out.boxes[out.offsets[image] + place] = lists.boxes[lists.offsets[list] + item];
    out.scores[out.offsets[image] + place] = score_of(level, position_in(key) - level.plane.first);
  }
}
