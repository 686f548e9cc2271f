"""From records to what the kernels see: resized and flipped boxes, and the anchor grid."""
