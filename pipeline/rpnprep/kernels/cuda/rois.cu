// Label boxes by their best IoU with their image's objects, one thread per box.
#include "ground_truth.cuh"

constexpr signed char FOREGROUND = 1, BACKGROUND = 0, IGNORED = -1;

struct RoiRule {
  Real offset, fg_threshold, bg_range_low, bg_range_high, dontcare_threshold;
  bool ignore_difficult;
};

struct RoiMatches {
  signed char* label;
  int* gt;
  float* iou;
  float* gt_best_iou;  // starts at 0
};

// Floats that are not negative order like their bits.
__device__ void raise_to(float* greatest, float value) {
  atomicMax(reinterpret_cast<int*>(greatest), __float_as_int(value));
}

KERNEL(THREADS)
match_rois(const Box* boxes, const int64* offsets, GroundTruth ground_truth, RoiRule rule, RoiMatches out) {
  const int image = blockIdx.x, first = ground_truth.offsets[image], stop = ground_truth.offsets[image + 1];
  FOR_EACH_ITEM(item, offsets[image + 1] - offsets[image]) {
    const int64 row = offsets[image] + item;
    const Box box = boxes[row];
    Real best = 0;
    int best_gt = first;
    bool masked = dontcare_share(box, ground_truth, image, rule.offset) > rule.dontcare_threshold;
    for (int gt = first; gt < stop; ++gt) {
      const Real overlap = iou(box, ground_truth.boxes[gt], rule.offset);
      if (overlap == 0) continue;
      raise_to(&out.gt_best_iou[gt], float(overlap));
      if (overlap > best) {
        best = overlap;
        best_gt = gt;
      }
      masked |= rule.ignore_difficult && ground_truth.difficult[gt] && overlap >= rule.fg_threshold;
    }

    const bool in_band = best >= rule.bg_range_low && best < rule.bg_range_high;
    out.label[row] = masked                      ? IGNORED
                     : best >= rule.fg_threshold ? FOREGROUND
                     : in_band                   ? BACKGROUND
                                                 : IGNORED;
    out.gt[row] = best_gt - first;
    out.iou[row] = float(best);
  }
}
