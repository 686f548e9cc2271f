// A batch's objects and don't-care areas. interface.py describes the fields.
#include "boxes.cuh"
#include "threads.cuh"

struct GroundTruth {
  const Box* boxes;
  const bool* difficult;
  const int64* offsets;
  const Box* dontcare;
  const int64* dontcare_offsets;
};

// The share of a box that lies in its image's don't-care areas, summed in their order as on the CPU.
__device__ Real dontcare_share(Box box, GroundTruth ground_truth, int image, Real offset) {
  Real share = 0;
  const int64* offsets = ground_truth.dontcare_offsets;
  for (int64 each = offsets[image]; each < offsets[image + 1]; ++each) {
    const Real shared = intersection(box, ground_truth.dontcare[each], offset);
    if (shared > 0) share += shared / area(box, offset);
  }
  return share;
}
