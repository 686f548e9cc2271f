"""Sizes past which input is refused at once. Each is far above real data."""

MAX_IMAGE_SIDE = 65_535  # pixels, before resizing
MAX_RESIZED_SIDE = 16_384  # float32 still resolves 0.002 pixels there, which the kernels' margins rely on
MAX_OBJECTS = 100_000  # per image
MAX_ANCHORS = 20_000_000  # per image
MAX_JOB_BYTES = 1 << 20
