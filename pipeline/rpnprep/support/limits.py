"""Sizes past which input is refused at once. Each is far above real data."""

MAX_IMAGE_SIDE = 65_535  # pixels, before resizing
MAX_RESIZED_SIDE = 16_384  # float32 still resolves 0.002 pixels there, which the kernels' margins rely on
MAX_COORDINATE = 10_000_000  # of an object given to the layers, which need not lie inside the image
MAX_OBJECTS = 100_000  # per image
MAX_ANCHORS = 20_000_000  # per image
MAX_JOB_BYTES = 1 << 20
MAX_ANNOTATION_BYTES = 32 << 20  # one image's XML or text file
MAX_LIST_BYTES = 1 << 30  # a split file
MAX_COCO_BYTES = 16 << 30
MAX_NAMES_BYTES = 1 << 20  # a YOLO data.yaml or names file
MAX_NAME_LENGTH = 1000  # characters in a class name
MAX_FILE_BOXES = 1_000_000  # of one image, in a proposal file
MAX_RPN_INPUT_BYTES = 1 << 30  # one picture, or one variant's maps, packed or unpacked
