// Label anchors without an anchors x objects matrix.
//
// Each object and don't-care area marks, in a bit set, the few anchors that it can make anything but
// background. Only those are then judged, against all of their image's objects in order. No verdict
// depends on which thread came first.
#include "coder.cuh"
#include "ground_truth.cuh"
#include "windows.cuh"

struct AnchorRule {
  Real offset, fg_threshold, bg_threshold, best_anchor_min_iou, dontcare_threshold;
  bool border_after_matching, best_anchor_target_is_claimer, background_overrides, ignore_difficult;
};

struct Matching {
  Grids grids;
  GroundTruth ground_truth;
  AnchorRule rule;
  Real* best_iou;    // of each object
  int* best_anchor;  // the first with that IoU, if it is above 0
};

// A bit for each anchor of each image. Both arrays start at 0.
struct AnchorSets {
  unsigned* bits;  // (images, words)
  int* sizes;      // (images,) counted by set_word alone
  int words;
};

__device__ unsigned* bits_of(AnchorSets sets, int image) { return sets.bits + size_t(image) * sets.words; }

__device__ void mark(AnchorSets sets, int image, int index) {
  atomicOr(&bits_of(sets, image)[index / WARP], 1u << index % WARP);
}

// One warp per object: find its best anchors, and mark those and all that reach the background threshold.
// Without the 1, the compiler spills registers on some cards, to fit more blocks.
KERNEL(THREADS, 1)
mark_objects(Matching matching, const int64* owners, int count, AnchorSets marked) {
  const int gt = blockIdx.x * warps() + warp();
  if (gt >= count) return;
  const AnchorRule rule = matching.rule;
  const Search search = {matching.grids, int(owners[gt]), matching.ground_truth.boxes[gt], rule.offset,
                         rule.border_after_matching};
  const double sure = sure_iou(search);

  constexpr int NONE = 0x7FFFFFFF;
  Real own_best = 0;
  int own_first = NONE;
  for_each_nearby(search, sure, [&](Box anchor, int index, bool) {
    const Real overlap = iou(anchor, search.box, rule.offset);
    if (overlap > own_best || (overlap == own_best && index < own_first)) {
      own_best = overlap;
      own_first = index;
    }
  });
  const Real best = warp_max(own_best);
  const int first = -warp_max(own_best == best ? -own_first : -NONE);
  if (lane() == 0) {
    matching.best_iou[gt] = best;
    matching.best_anchor[gt] = first;
  }
  if (best == 0) return;

  const Real least = min(best, rule.bg_threshold);
  for_each_nearby(search, least, [&](Box anchor, int index, bool inside) {
    if (inside && iou(anchor, search.box, rule.offset) >= least) mark(marked, search.image, index);
  });
}

// One warp a don't-care area: mark the anchors that it touches.
KERNEL(THREADS)
mark_dontcare(Matching matching, const int64* owners, int count, AnchorSets marked) {
  const int each = blockIdx.x * warps() + warp();
  if (each >= count) return;
  const Search search = {matching.grids, int(owners[each]), matching.ground_truth.dontcare[each],
                         matching.rule.offset, false};
  for_each_nearby(search, 0.0, [&](Box, int index, bool) { mark(marked, search.image, index); });
}

struct Verdict {
  bool foreground, ignored;  // background is neither
  int gt;                    // within the image
};

// The whole labelling rule, for one anchor that passes the border rule.
__device__ Verdict judge(Matching matching, int image, int index, Box anchor) {
  const AnchorRule rule = matching.rule;
  const GroundTruth ground_truth = matching.ground_truth;
  const int first = ground_truth.offsets[image], stop = ground_truth.offsets[image + 1];

  Real best = 0;
  int best_gt = first, claimer = -1;
  bool masked = dontcare_share(anchor, ground_truth, image, rule.offset) > rule.dontcare_threshold;
  for (int gt = first; gt < stop; ++gt) {
    const Real overlap = iou(anchor, ground_truth.boxes[gt], rule.offset);
    if (overlap == 0) continue;
    if (overlap > best) {
      best = overlap;
      best_gt = gt;
    }
    if (overlap == matching.best_iou[gt] && overlap >= rule.best_anchor_min_iou) claimer = gt;
    if (rule.ignore_difficult && ground_truth.difficult[gt]) {
      masked |= overlap >= rule.fg_threshold || index == matching.best_anchor[gt];
    }
  }

  const bool near = best >= rule.bg_threshold;
  const bool claimed = claimer >= 0 && (near || !rule.background_overrides);
  const bool foreground = !masked && (claimed || best >= rule.fg_threshold);
  return {foreground, !foreground && (masked || near),
          (claimed && rule.best_anchor_target_is_claimer ? claimer : best_gt) - first};
}

// The whole warp calls this, with one bit each.
__device__ void set_word(AnchorSets sets, int image, int word, bool bit) {
  const unsigned bits = __ballot_sync(ALL_LANES, bit);
  if (bits && lane() == 0) {
    bits_of(sets, image)[word] = bits;
    atomicAdd(&sets.sizes[image], __popc(bits));
  }
}

// One warp a word of marks.
KERNEL(THREADS)
label_marked(Matching matching, AnchorSets marked, AnchorSets foreground, AnchorSets ignored) {
  const int image = blockIdx.x;
  FOR_EACH_ITEM(index, marked.words * WARP) {
    const unsigned marks = bits_of(marked, image)[index / WARP];
    if (!marks) continue;
    Verdict verdict = {};
    if (marks >> lane() & 1)
      verdict = judge(matching, image, index, anchor_with_index(matching.grids, image, index));
    set_word(foreground, image, index / WARP, verdict.foreground);
    set_word(ignored, image, index / WARP, verdict.ignored);
  }
}

// One block per image: list a set in ascending order. Each thread takes one run of words.
KERNEL(THREADS)
list_members(AnchorSets sets, const int64* offsets, int* members) {
  const int image = blockIdx.x, run = (sets.words + THREADS - 1) / THREADS;
  const int start = threadIdx.x * run, stop = min(start + run, sets.words);
  const unsigned* bits = bits_of(sets, image);
  int count = 0;
  for (int word = start; word < stop; ++word) count += __popc(bits[word]);

  int64 position = offsets[image] + block_sum(count).before;
  for (int word = start; word < stop; ++word) {
    for (unsigned left = bits[word]; left; left &= left - 1)
      members[position++] = word * WARP + lowest_bit(left);
  }
}

struct Targets {
  const int64* offsets;
  const int* anchors;
  int* gt;
  float* iou;
  Deltas* deltas;
};

// Judging the few foreground anchors again is cheaper than keeping an object for every anchor.
KERNEL(THREADS)
encode_targets(Matching matching, Coder coder, Targets targets) {
  const int image = blockIdx.x;
  FOR_EACH_ITEM(item, targets.offsets[image + 1] - targets.offsets[image]) {
    const int64 row = targets.offsets[image] + item;
    const Box anchor = anchor_with_index(matching.grids, image, targets.anchors[row]);
    const int gt = judge(matching, image, targets.anchors[row], anchor).gt;
    const Box box = matching.ground_truth.boxes[matching.ground_truth.offsets[image] + gt];
    targets.gt[row] = gt;
    targets.iou[row] = float(iou(anchor, box, matching.rule.offset));
    targets.deltas[row] = encode_box(anchor, box, coder);
  }
}
