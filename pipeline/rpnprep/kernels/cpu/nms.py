"""Greedy NMS: a candidate is tested only against boxes already kept, and the work stops at the limit.

Candidates are taken best first, a chunk at a time. `_test_against_kept` asks the index of the kept boxes
(`nms_index.py`) which of the chunk are suppressed, and `compare_all` settles the others among themselves.
Up to FEW boxes, comparing all pairs is quicker: see `nms_few.py`.
"""

from typing import NamedTuple

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, copy_box, exceeds, length, load, store
from rpnprep.kernels.cpu.nms_few import FEW, compare_all, put_box, suppress_few, whole_vectors
from rpnprep.kernels.cpu.nms_index import (
    BINS,
    BLOCK,
    NO_BLOCK,
    WORDS,
    Binning,
    Index,
    empty_index,
    find_lines,
    find_spans,
    find_suspects,
    has_suspects,
    index_room,
    insert,
    reach,
    take_suspect,
)
from rpnprep.kernels.cpu.ranking import rank
from rpnprep.kernels.jit import as_int, inline, kernel, on_stack, unsigned
from rpnprep.support.arrays import Array, Real

BOXES_PER_STRIP = 4096
CHUNK = 256  # candidates, a whole number of vectors
CHUNK_COORDINATES, CHUNK_WORDS = 4 * CHUNK, WORDS * CHUNK
INT64 = np.dtype(np.int64)

MOST_GROUPS = 256  # in one call of `suppress`, where each has 24 KB of the index and a one-byte number
NO_GROUPS = np.zeros(0, np.int64)

Rule = tuple[Real, Real]  # the threshold, and the offset of a width


class Chunk(NamedTuple):
    """Scratch for one chunk of candidates. Boxes are flat, and loops over them run in whole vectors."""

    boxes: Array
    lines: Array  # (4, CHUNK), from `find_lines`
    blocks: Array  # the block of the index that each is being tested against
    suspects: Array  # (CHUNK, WORDS) bits, flat: the kept boxes of that block that are still to be tested
    suppressed: Array
    undecided: Array  # (2, CHUNK), in turns: the candidates that are not suppressed, and have blocks left
    waiting: Array  # those of them that have suspects left in their block, as `find_suspects` gives them
    tested: Array  # the same, less the suspect of this round
    pairs: Array  # (2, 4 * CHUNK): the boxes of `waiting`, and each one's next suspect
    verdicts: Array  # on those pairs


@inline
def _binning(boxes: Array, order: Array, strips: int, threshold: Real, offset: Real) -> Binning:
    """The bins span the centres of about 128 of the boxes. Wide boxes get fewer strips than `strips`."""
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for row in order[:: len(order) // 128 + 1]:
        x1, y1, x2, y2 = load(boxes, as_int(row))
        x, y = np.float64(x1) + x2, np.float64(y1) + y2
        left = min(left, x)
        top = min(top, y)
        right = max(right, x)
        bottom = max(bottom, y)
    bits = 0  # positive floats order as their bits do, and a maximum of integers vectorises
    for row in range(len(boxes) // 4):
        x1, y1, x2, y2 = load(boxes, row)
        bits = max(
            bits, as_int(np.float32(max(length(x1, x2, offset), length(y1, y2, offset))).view(np.int32))
        )
    longest = np.float64(np.int32(bits).view(np.float32))

    if strips > 1:
        spans = 1e-30
        for row in order:
            x1, _, x2, _ = load(boxes, as_int(row))
            spans += 2 * reach(np.float64(max(length(x1, x2, offset), ZERO)), threshold, longest)
        # No narrower than the mean span, so the boxes enter at most three strips each, on average.
        strips = int(max(1.0, min(float(strips), (right - left) * len(order) / spans)))
    return Binning(
        left, top, strips * BINS / (right - left + 1e-30), BINS / (bottom - top + 1e-30), strips, longest
    )


@inline
def _test_against_kept(
    boxes: Array,
    rows: Array,
    groups: Array,
    strips: int,
    binning: Binning,
    rule: Rule,
    index: Index,
    chunk: Chunk,
) -> None:
    """Set `chunk.suppressed` to which of `rows` some box of the index suppresses.

    One candidate's tests would be a chain of branches that cannot be predicted. So in each round all
    candidates take one step, in loops that do not branch, and those that are settled drop out. Here a
    step is one block of the index.
    """
    lines, blocks, suppressed = chunk.lines, chunk.blocks, chunk.suppressed
    undecided, spare = chunk.undecided[0], chunk.undecided[1]
    for n in range(len(rows)):
        copy_box(boxes, as_int(rows[n]), chunk.boxes, n)
    for n in range(whole_vectors(len(rows))):
        blocks[n], lines[0, n], lines[1, n], lines[2, n], lines[3, n] = find_lines(
            load(chunk.boxes, n), binning, rule[1]
        )
        suppressed[n] = 0
        undecided[n] = n
    if len(index.last) == 2:  # one chain
        blocks[:] = index.last[0]
    else:
        for n in range(len(rows)):
            blocks[n] = index.last[unsigned(blocks[n] + groups[rows[n]] * strips)]
    count = len(rows)
    while count:
        _test_against_blocks(undecided[:count], rule, index, chunk)
        if index.last[-1] == len(index.last) - 1:  # no chain has a second block
            return
        before = undecided[:count]
        count = 0
        for n in before:
            spare[unsigned(count)] = n
            block = blocks[n] = index.previous[blocks[n]]
            count += (suppressed[n] == 0) & (block != NO_BLOCK)
        undecided, spare = spare, undecided


@inline
def _test_against_blocks(undecided: Array, rule: Rule, index: Index, chunk: Chunk) -> None:
    """Test each undecided candidate against the suspects in its present block, one suspect per round."""
    boxes, lines, blocks, suspects, suppressed, _, waiting, tested, pairs, verdicts = chunk
    own, others = pairs[0], pairs[1]
    count = 0
    for n in undecided:
        own_lines = lines[0, n], lines[1, n], lines[2, n], lines[3, n]
        waiting[unsigned(count)] = found = find_suspects(
            index, as_int(blocks[n]), own_lines, suspects, as_int(n)
        )
        count += has_suspects(found)
    while count:
        for turn in range(count):
            n = waiting[turn] >> WORDS
            slot, tested[turn] = take_suspect(suspects, as_int(waiting[turn]))
            copy_box(index.boxes, blocks[unsigned(n)] * BLOCK + slot, others, turn)
            copy_box(boxes, as_int(n), own, turn)
        for turn in range(whole_vectors(count)):
            verdicts[turn] = exceeds(load(others, turn), load(own, turn), *rule)
        before = count
        count = 0
        for turn in range(before):
            waiting[unsigned(count)] = left = tested[turn]
            suppressed[left >> WORDS] = verdicts[turn]
            count += has_suspects(left) > verdicts[turn]


@kernel
def _suppress(
    boxes: Array,
    order: Array,
    groups: Array,
    chains: int,
    strips: int,
    threshold: float,
    offset: float,
    words: Array,
    kept_boxes: Array,
    keep: Array,
) -> int:
    rule = np.float32(threshold), np.float32(offset)
    index = empty_index(chains, words, kept_boxes)
    binning = _binning(boxes, order, strips, *rule)
    chunk = Chunk(
        on_stack(np.float32, CHUNK_COORDINATES),
        on_stack(np.uint32, (4, CHUNK)),
        on_stack(np.uint32, CHUNK),
        on_stack(np.int64, CHUNK_WORDS),
        on_stack(np.uint32, CHUNK),
        on_stack(np.uint32, (2, CHUNK)),
        on_stack(np.uint32, CHUNK),
        on_stack(np.uint32, CHUNK),
        on_stack(np.float32, (2, CHUNK_COORDINATES)),
        on_stack(np.uint32, CHUNK),
    )
    survivors, spans = on_stack(np.int64, CHUNK), on_stack(np.int32, (8, CHUNK))
    columns, marks = on_stack(np.float32, (5, CHUNK)), on_stack(np.int32, (3, CHUNK))
    # Whole vectors are computed, and stray subnormal numbers would be slow.
    chunk.boxes[:] = chunk.pairs[:] = ZERO
    kept = 0
    for start in range(0, len(order), CHUNK):
        rows = order[start : start + CHUNK]
        _test_against_kept(boxes, rows, groups, strips, binning, rule, index, chunk)
        count = 0
        for n in range(len(rows)):
            survivors[unsigned(count)] = rows[n]
            count += chunk.suppressed[n] == 0
        for place in range(count):
            row = survivors[place]
            put_box(columns, marks, place, load(boxes, row), groups[unsigned(row)], row)
        admitted = compare_all(columns, marks, count, *rule, keep[kept:])
        if kept + admitted == len(keep) or start + CHUNK >= len(order):
            return kept + admitted
        new = keep[kept : kept + admitted]
        for n in range(admitted):
            copy_box(boxes, new[n], chunk.boxes, n)
        for n in range(whole_vectors(admitted)):
            find_spans(load(chunk.boxes, n), binning, *rule, spans, n)
        for n in range(admitted):
            insert(index, groups[unsigned(new[n])] * strips, load(chunk.boxes, n), rule[1], spans[:, n])
        kept += admitted
    return kept


def suppress(
    boxes: Array, order: Array, groups: Array, num_groups: int, threshold: Real, offset: Real, limit: int
) -> Array:
    """The first `limit` of the rows in `order` that no earlier kept row of their uint8 group suppresses."""
    keep = np.empty(min(len(order), limit), np.int64)
    strips = len(keep) // (BOXES_PER_STRIP * num_groups) + 1
    chains = num_groups * strips
    room = index_room(chains, len(keep) if strips == 1 else 4 * len(order))
    rule = float(threshold), float(offset)
    return keep[: _suppress(boxes.ravel(), order, groups, chains, strips, *rule, *room, keep)]


@kernel
def _pack(boxes: Array, scores: Array, groups: Array, out: Array, numbers: Array) -> int:
    """Copy the boxes and then the scores into `out`, and the groups, if any, into the bytes `numbers`.

    Returns how many groups that makes: MOST_GROUPS + 1 if they do not fit, and 0 if a value is not finite.
    NumPy is five times slower at copying short rows.
    """
    count = len(boxes)
    for row in range(count):
        store(out, row, (boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]))
        out[unsigned(4 * count + row)] = scores[row]
    finite = True
    for place in range(len(out)):
        finite &= abs(out[place]) < np.float32(np.inf)
    highest = unsigned(0)
    for row in range(len(groups)):
        numbers[row] = groups[row]
        highest = max(highest, unsigned(groups[row]))
    return as_int(min(highest, unsigned(MOST_GROUPS))) + 1 if finite else 0


def nms(
    boxes: Array, scores: Array, groups: Array | None, threshold: float, offset: float, limit: int
) -> Array | None:
    count = len(boxes)
    groups = NO_GROUPS if groups is None else groups
    if count <= FEW:
        if len(groups) and not 0 <= groups.min() <= groups.max() < 2**31:
            groups = np.unique(groups, return_inverse=True)[1]
        keep = np.empty(min(count, limit), INT64)
        kept = suppress_few(boxes, scores, groups, threshold, offset, keep)
        return keep[:kept] if kept >= 0 else None

    copy, numbers = np.empty(5 * count, np.float32), np.zeros(count, np.uint8)
    if not (num_groups := _pack(boxes, scores, groups, copy, numbers)):
        return None
    packed, order = copy[: 4 * count], rank(copy[4 * count :])
    if num_groups > MOST_GROUPS:
        distinct, groups = np.unique(groups, return_inverse=True)
        num_groups, numbers = len(distinct), groups.astype(np.uint8)  # modulo MOST_GROUPS
    if num_groups <= MOST_GROUPS:
        return suppress(packed, order, numbers, num_groups, threshold, offset, limit)

    # One call for each MOST_GROUPS groups, and then the rows that any call kept, best first.
    is_kept = np.zeros(count, bool)
    call_of_row = groups[order] // MOST_GROUPS
    for rows in np.split(
        order[np.argsort(call_of_row, kind="stable")], np.bincount(call_of_row).cumsum()[:-1]
    ):
        is_kept[suppress(packed, rows, numbers, MOST_GROUPS, threshold, offset, limit)] = True
    return order[is_kept[order]][:limit].astype(np.int64)
