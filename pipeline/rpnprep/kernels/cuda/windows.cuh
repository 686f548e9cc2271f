// Which anchors can overlap a box enough to matter: the bounds that cpu/windows.py derives.
//
// They are taken in float64 and loosened by `Axis::slack`, which exceeds any float32 rounding of an
// anchor's edge, so a window never misses an anchor. What is inside a window is then computed exactly.
#include "grids.cuh"
#include "threads.cuh"

// One box against the anchors of its image.
struct Search {
  Grids grids;
  int image;
  Box box;
  Real offset;
  bool past_border;  // include the anchors that fail the border rule
};

struct Range {
  int start, stop;
};

// A plane's anchors against the box, along x or y.
struct Axis {
  double anchor_side, box_side;
  double center;  // the cell, as a fraction, whose anchor would be centred on the box
  double cells_per_pixel;
  double slack;
  double max_overlap;  // the greatest overlap among `cells`, or 0
  Range cells;
};

struct Axes {
  Axis x, y;
};

__device__ Axis axis(float anchor_low, float anchor_high, float low, float high, int step, Range cells,
                     double offset) {
  const double anchor_side = length(anchor_low, anchor_high, offset), box_side = length(low, high, offset);
  const double cells_per_pixel = 1.0 / step;
  const double center = 0.5 * (double(low) + high - anchor_low - anchor_high) * cells_per_pixel;
  const double nearest = clamp(rint(center), double(cells.start), cells.stop - 1.0);
  const double overlap = 0.5 * (anchor_side + box_side) - fabs(nearest - center) * step;
  const double max_overlap =
      cells.start < cells.stop ? max(min(overlap, min(anchor_side, box_side)), 0.0) : 0.0;
  return {anchor_side, box_side, center, cells_per_pixel, 0.01 + 1e-6 * anchor_side, max_overlap, cells};
}

__device__ Axes axes(Search search, int shape) {
  const Plane& plane = plane_of(search.grids, search.image, shape);
  const Box base = search.grids.base[shape], box = search.box;
  const Range cols = search.past_border ? Range{0, plane.own_cols} : Range{plane.col0, plane.col1};
  const Range rows = search.past_border ? Range{0, plane.own_rows} : Range{plane.row0, plane.row1};
  return {axis(base.x1, base.x2, box.x1, box.x2, plane.step_x, cols, search.offset),
          axis(base.y1, base.y2, box.y1, box.y2, plane.step_y, rows, search.offset)};
}

// An IoU that the box's best anchor certainly reaches. The whole warp calls this.
__device__ double sure_iou(Search search) {
  double sure = 0;
  for (int shape = lane(); shape < search.grids.shapes; shape += WARP) {
    const auto [x, y] = axes(search, shape);
    const double shared = max(x.max_overlap - x.slack, 0.0) * max(y.max_overlap - y.slack, 0.0);
    const double areas = (x.anchor_side + x.slack) * (y.anchor_side + y.slack) + x.box_side * y.box_side;
    sure = max(sure, shared / (areas - shared));
  }
  return warp_max(sure);
}

// The cells whose anchors may overlap the box by this much.
__device__ Range cells_reaching(Axis axis, double overlap) {
  if (overlap > axis.max_overlap + axis.slack) return {0, 0};
  const double reach =
      (0.5 * (axis.anchor_side + axis.box_side) - overlap + axis.slack) * axis.cells_per_pixel;
  const double start = axis.cells.start, stop = axis.cells.stop;
  return {int(clamp(ceil(axis.center - reach), start, stop)),
          int(clamp(floor(axis.center + reach) + 1, start, stop))};
}

struct Window {
  int top, left, width, cells;
};

// The rectangle of a plane outside which the computed IoU is certainly below `least`.
__device__ Window window(Search search, int shape, double least) {
  const auto [x, y] = axes(search, shape);
  const double areas = (x.anchor_side - x.slack) * (y.anchor_side - y.slack) + x.box_side * y.box_side;
  const double needed = 0.9999 * areas * least / (1.0 + least);
  const Range rows = cells_reaching(y, needed / (x.max_overlap + x.slack));
  const Range cols = cells_reaching(x, needed / (y.max_overlap + y.slack));
  const int width = max(cols.stop - cols.start, 0);
  return {rows.start, cols.start, width, width * max(rows.stop - rows.start, 0)};
}

// Call visit(anchor, index, passes the border rule) for every anchor that may reach an IoU of `least`.
// The whole warp calls this: each lane works out one shape's window, and all share each window's cells.
template <class Visit>
__device__ void for_each_nearby(Search search, double least, Visit visit) {
  for (int first = 0; first < search.grids.shapes; first += WARP) {
    const Window own =
        first + lane() < search.grids.shapes ? window(search, first + lane(), least) : Window{};
    for (unsigned owners = __ballot_sync(ALL_LANES, own.cells > 0); owners; owners &= owners - 1) {
      const int owner = lowest_bit(owners);
      const int top = __shfl_sync(ALL_LANES, own.top, owner), left = __shfl_sync(ALL_LANES, own.left, owner);
      const int width = __shfl_sync(ALL_LANES, own.width, owner),
                cells = __shfl_sync(ALL_LANES, own.cells, owner);
      const Plane plane = plane_of(search.grids, search.image, first + owner);
      const Box base = search.grids.base[first + owner];
      for (int cell = lane(); cell < cells; cell += WARP) {
        const int row = top + cell / width, col = left + cell % width;
        const bool inside = plane.row0 <= row && row < plane.row1 && plane.col0 <= col && col < plane.col1;
        visit(anchor_at(base, plane, row, col), index_at(plane, row, col), inside);
      }
    }
  }
}
