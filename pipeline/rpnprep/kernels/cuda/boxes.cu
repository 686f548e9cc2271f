// The operations that need one thread a result and nothing else.
#include "coder.cuh"
#include "threads.cuh"

struct alignas(16) RealBox {
  Real x1, y1, x2, y2;
};

KERNEL(THREADS)
overlaps(const RealBox* boxes, int rows, const RealBox* others, int columns, Real offset, Real* out) {
  FOR_EACH_ITEM(cell, int64(rows) * columns) {
    out[cell] = iou(boxes[cell / columns], others[cell % columns], offset);
  }
}

KERNEL(THREADS)
encode(const Box* boxes, const Box* targets, int count, Coder coder, Deltas* out) {
  FOR_EACH_ITEM(row, count) out[row] = encode_box(boxes[row], targets[row], coder);
}

KERNEL(THREADS)
decode(const Box* boxes, const Deltas* deltas, int count, Coder coder, Box* out) {
  FOR_EACH_ITEM(row, count) out[row] = decode_box(boxes[row], deltas[row], coder);
}
