// Every anchor of a batch, without listing any. interface.py describes the fields.
#include "boxes.cuh"

struct Plane {
  int first, per_cell, rows, cols, step_y, step_x, own_rows, own_cols, row0, row1, col0, col1;
};

struct Grids {
  const Box* base;      // (shapes,)
  const Plane* planes;  // (images, shapes)
  int shapes;
};

__device__ const Plane& plane_of(Grids grids, int image, int shape) {
  return grids.planes[size_t(image) * grids.shapes + shape];
}

__device__ int index_at(const Plane& plane, int row, int col) {
  return plane.first + (row * plane.cols + col) * plane.per_cell;
}

__device__ Box anchor_at(Box base, const Plane& plane, int row, int col) {
  const float x = float(col * plane.step_x), y = float(row * plane.step_y);
  return {base.x1 + x, base.y1 + y, base.x2 + x, base.y2 + y};
}

__device__ Box anchor_with_index(Grids grids, int image, int index) {
  int shape = 0;  // the first of the anchor's level
  const Plane* planes = &plane_of(grids, image, 0);
  while (index >= index_at(planes[shape], planes[shape].rows, 0)) shape += planes[shape].per_cell;
  const Plane& plane = planes[shape];
  const int cell = (index - plane.first) / plane.per_cell, within = (index - plane.first) % plane.per_cell;
  return anchor_at(grids.base[shape + within], plane, cell / plane.cols, cell % plane.cols);
}
