// Areas and overlaps, operation for operation as in cpu/boxes.py. The type of `offset` sets the precision.

struct alignas(16) Box {
  float x1, y1, x2, y2;
};

template <class Edge, class Number>
__device__ Number length(Edge low, Edge high, Number offset) {
  return Number(high) - Number(low) + offset;
}

template <class Corners>
__device__ Real area(Corners box, Real offset) {
  return length(box.x1, box.x2, offset) * length(box.y1, box.y2, offset);
}

template <class Corners>
__device__ Real intersection(Corners a, Corners b, Real offset) {
  const Real width = length(max(a.x1, b.x1), min(a.x2, b.x2), offset);
  const Real height = length(max(a.y1, b.y1), min(a.y2, b.y2), offset);
  return max(width, Real(0)) * max(height, Real(0));
}

template <class Corners>
__device__ Real iou(Corners a, Corners b, Real offset) {
  const Real shared = intersection(a, b, offset);
  return shared > 0 ? shared / (area(a, offset) + area(b, offset) - shared) : Real(0);
}

template <class Number>
__device__ Number clamp(Number value, Number low, Number high) {
  return min(max(value, low), high);
}
