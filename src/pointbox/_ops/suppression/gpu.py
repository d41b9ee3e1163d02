"""Non-maximum suppression on a GPU, in chunks of the boxes sorted by score.

For each chunk, one kernel finds which boxes the kept ones suppress and which would suppress each
other. A second settles the greedy order. Sets of 32 boxes are words, and a warp owns one word.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.boxes import circles_meet, load_box, measure, take_lowest, turn, words
from ..._primitives.gpu.sort import highest_first
from ..._runtime.gpu.jit import Kernel, ceil_div, packed, registers
from ..._runtime.gpu.lanes import anywhere, count_bits, lowest_bit, poll, valid_rows, word

# Words in a chunk. Larger chunks need fewer launches, but compare boxes that are already dropped,
# and a warp holds this many registers of the table.
_WORDS, _FEW_WORDS = 128, 32
_SHARES = tl.constexpr(32)  # warps that share one word's comparisons: enough to fill the chip


def suppress_boxes(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    lengths: Tensor | None,
    threshold: float,
    measure: str,
    max_keep: int,
    thresholds: tuple[float, ...],
    cut: bool,
    score_threshold: float,
    keep: Tensor,
    count: Tensor,
    group: Tensor | None = None,
) -> None:
    """For `fuse_boxes`, `group` gets each box's row in `keep`, or that of the box that drops it."""
    batch, size, width = boxes.shape
    room = keep.shape[1]
    if not size or not room:
        keep.fill_(-1)
        count.zero_()
        return
    boxes, labels, lengths = boxes.contiguous(), packed(labels), packed(lengths)
    order = highest_first(scores, lengths)
    if cut:  # the boxes that pass come first in the order
        given, lengths = lengths, order.new_empty(batch)
        _count_above(batch, scores.contiguous(), given, lengths, size, score_threshold, 2048)
    limits = _upload(thresholds, boxes) if thresholds else None
    total = ceil_div(size, 32)
    most = min(total, _WORDS)
    scratch = order.new_empty(
        batch * (1 + most * (2 + _SHARES.value + 32 * most)), dtype=torch.int32
    )
    rows = None if group is None else scratch.new_empty(batch * most * _SHARES.value * 32)
    for done in range(0, total, _WORDS):
        chunk = min(total - done, _WORDS)
        _compare(
            *(batch * chunk * _SHARES.value, boxes, labels, lengths, order, keep, count, scratch),
            *(
                limits,
                rows,
                size,
                room,
                32 * done,
                chunk,
                width,
                threshold,
                len(thresholds),
                measure,
            ),
            num_warps=1,
            enable_fp_fusion=measure != "circle",  # distances are exact
            **registers(16 * boxes.itemsize),  # so that the most warps run at once
        )
        width_in_words = _FEW_WORDS if chunk <= _FEW_WORDS else _WORDS
        _settle(
            *(batch * chunk, order, lengths, keep, count, scratch),
            *(size, room, 32 * done, chunk, width_in_words),
            num_warps=1,
        )
        if group is not None:
            _group(
                batch * chunk,
                order,
                count,
                scratch,
                rows,
                group,
                size,
                32 * done,
                chunk,
                width_in_words,
            )


def _upload(values: tuple[float, ...], like: Tensor) -> Tensor:
    """Numbers on the device. They travel as a kernel's arguments, which a CUDA graph can hold."""
    table, padded = like.new_empty(len(values) + 7), values + (0.0,) * 7
    for first in range(0, len(values), 8):
        _write_eight(1, table, first, *padded[first : first + 8], num_warps=1)
    return table


@Kernel
def _write_eight(
    table,
    first: tl.int32,
    a: tl.float64,
    b: tl.float64,
    c: tl.float64,
    d: tl.float64,
    e: tl.float64,
    f: tl.float64,
    g: tl.float64,
    h: tl.float64,
):
    values = (a, b, c, d, e, f, g, h)
    for at in tl.static_range(8):
        tl.store(table + first + at, tl.full((), values[at], table.dtype.element_ty))


@Kernel
def _count_above(scores, lengths, counts, size: tl.int32, least: tl.float64, BLOCK: tl.constexpr):
    """A program counts the scores of one scene that are above the least."""
    scene = tl.program_id(0).to(tl.int64)
    length = valid_rows(lengths, scene, size)
    above = tl.zeros((BLOCK,), tl.int32)
    done = 0
    while done < length:
        box = done + tl.arange(0, BLOCK)
        score = tl.load(scores + scene * size + box, box < length, 0)
        above += ((box < length) & (score > tl.full((), least, score.dtype))).to(tl.int32)
        done += BLOCK
    tl.store(counts + scene, tl.sum(above, 0))


@triton.jit
def _carve(scratch, scene, chunk):
    """A scene's scratch: a ticket, the kept and dropped words, `covered` and `table`.

    ``covered[share, w]`` has the boxes of word w that earlier chunks suppress. ``table[w, i]`` has
    the boxes of word w that come before box i and overlap it.
    """
    ticket = scratch + scene * (1 + chunk * (2 + _SHARES + 32 * chunk))
    kept = ticket + 1
    return ticket, kept, kept + chunk, kept + 2 * chunk, kept + (2 + _SHARES) * chunk


@Kernel
def _compare(
    boxes,
    labels,
    lengths,
    order,
    keep,
    count,
    scratch,
    limits,
    rows,
    size: tl.int32,
    room: tl.int32,
    start: tl.int32,
    chunk: tl.int32,
    width: tl.int64,
    threshold: tl.float64,
    listed: tl.int32,
    IOU: tl.constexpr,
):
    """Compare one word with a share of the kept boxes and of the chunk's words up to it.

    `limits` has the thresholds of the first `listed` labels. With "circle" they are all radii.
    ``rows[share, box]``, if given, gets the row in `keep` of this share's best suppressor.
    """
    share = tl.program_id(0) % _SHARES
    mine = tl.program_id(0) // _SHARES % chunk
    scene = (tl.program_id(0) // _SHARES // chunk).to(tl.int64)
    kept_before = tl.load(count + scene, start > 0, 0).to(tl.int32)
    ticket, kept, dropped, covered, table = _carve(scratch, scene, chunk)
    if share == 0:
        tl.store(ticket, 0)
        tl.store(kept + mine, 0)
        tl.store(dropped + mine, 0)
    kept_words = tl.cdiv(kept_before, 32)
    theirs = share - kept_words  # the kept boxes' words are numbered below 0
    if (kept_before >= room) | (theirs > mine):
        tl.store(covered + share * chunk + mine, 0)
        return

    lane = tl.arange(0, 32)
    length = valid_rows(lengths, scene, size)
    place = start + 32 * mine + lane
    index = scene * size + tl.load(order + scene * size + place, place < length, 0)
    box, reach, _ = load_box(boxes + index * width, place < length, IOU)
    turned = turn(box)
    if labels is not None:
        label = tl.load(labels + index)
    limit = tl.full((), threshold, reach.dtype)
    if limits is not None:
        known = (label >= 0) & (label < listed)
        limit = tl.where(known, tl.load(limits + label, known, 0), limit)
    shrink = 1.0001 - limit  # boxes above the threshold have centres this much closer

    suppressed = lane < 0
    while theirs <= mine:
        if theirs < 0:
            row = 32 * (theirs + kept_words) + lane
            present = row < kept_before
            rival = tl.load(keep + scene * room + row, present, 0)
        else:
            row = start + 32 * theirs + lane
            present = row < length
            rival = tl.load(order + scene * size + row, present, 0)
        rivals, rival_reach, _ = load_box(boxes + (scene * size + rival) * width, present, IOU)
        if IOU == "circle":
            dx, dy = rivals.x[:, None] - box.x[None, :], rivals.y[:, None] - box.y[None, :]
            close = (dx * dx + dy * dy < limit * limit) & present[:, None]
        elif limits is not None:
            dx, dy = rivals.x[:, None] - box.x[None, :], rivals.y[:, None] - box.y[None, :]
            both = (rival_reach[:, None] + reach[None, :]) * shrink[None, :]
            close = dx * dx + dy * dy <= both * both
        else:
            close = circles_meet(rivals, rival_reach * shrink, box, reach * shrink)
        if labels is not None:
            close &= tl.load(labels + scene * size + rival)[:, None] == label[None, :]
        near = tl.where(suppressed, 0, words(close))
        near &= tl.where(theirs == mine, (1 << lane) - 1, -1)
        above = near if IOU == "circle" else _above(rivals, box, turned, near, limit, theirs, IOU)
        if theirs < 0:
            suppressed |= above != 0
            if rows is not None:
                own = rows + ((scene * _SHARES + share) * chunk + mine) * 32 + lane
                tl.store(own, 32 * (theirs + kept_words) + lowest_bit(above), above != 0)
        else:
            tl.store(table + (theirs * chunk + mine) * 32 + lane, above)
        theirs += _SHARES
    tl.store(covered + share * chunk + mine, word(suppressed))


@triton.jit
def _above(rivals, box, turned, near, limit, theirs, IOU: tl.constexpr):
    """For each box, the `near` rivals whose IoU is above the limit. Of kept ones, one is enough."""
    above = tl.zeros_like(near)
    if anywhere(count_bits(near) > 4):
        near &= words(_alike(rivals, box, limit - 1e-4))
    if anywhere(near != 0):
        others = turn(rivals)
        while anywhere(near != 0):
            other, _lane = take_lowest(others, near)
            above |= tl.where(measure(other, turned, IOU) > limit, near & -near, 0)
            near = tl.where((theirs < 0) & (above != 0), 0, near & (near - 1))
    return above


@triton.jit
def _alike(rows, columns, ratio):
    """The pairs whose sizes are within a ratio, which bounds their IoU. A huge box is near all."""
    one = (rows.half_x * rows.half_y * rows.half_z)[:, None]
    other = (columns.half_x * columns.half_y * columns.half_z)[None, :]
    return (one >= ratio * other) & (other >= ratio * one)


@Kernel
def _settle(
    order,
    lengths,
    keep,
    count,
    scratch,
    size: tl.int32,
    room: tl.int32,
    start: tl.int32,
    chunk: tl.int32,
    WORDS: tl.constexpr,
):
    """Drop a box once a better one that overlaps it is kept, and keep it once all are dropped.

    Warps share these verdicts as they reach them. They take words by ticket, so each waits only
    for warps that have already started.
    """
    scene = (tl.program_id(0) // chunk).to(tl.int64)
    kept_before = tl.load(count + scene, start > 0, 0).to(tl.int32)
    if kept_before >= room:
        return
    ticket, kept, dropped, covered, table = _carve(scratch, scene, chunk)
    mine = tl.atomic_add(ticket, 1, sem="relaxed")
    lane, other = tl.arange(0, 32), tl.arange(0, WORDS)
    earlier = other < mine
    place = start + 32 * mine + lane
    lost = place >= valid_rows(lengths, scene, size)
    lost |= tl.max((tl.load(covered + lane * chunk + mine)[:, None] >> lane[None, :]) & 1, 0) != 0
    column = table + 32 * mine + lane
    outer = tl.load(column[None, :] + 32 * chunk * other[:, None], earlier[:, None], 0)
    inner = tl.load(column + 32 * chunk * mine)

    my_kept, my_dropped, ahead = 0, 0, 0
    waiting = True
    while waiting:
        all_kept = poll(kept + other, earlier, 0)
        open_ = ~(all_kept | poll(dropped + other, earlier, -1))
        lost |= _meets(outer, all_kept)
        blocked = _meets(outer, open_)
        before = -1
        while before != count_bits(my_kept | my_dropped):
            before = count_bits(my_kept | my_dropped)
            lost |= (inner & my_kept) != 0
            my_dropped = word(lost)
            my_kept = word(~lost & ~blocked & ((inner & ~my_dropped) == 0))
        tl.atomic_or(kept + mine, my_kept, sem="relaxed")
        tl.atomic_or(dropped + mine, my_dropped, sem="relaxed")
        ahead = tl.sum(count_bits(all_kept), 0)
        waiting = anywhere(open_ != 0)

    keep += scene * room
    slot = kept_before + ahead + count_bits(my_kept & ((1 << lane) - 1))
    wanted = ~lost & (slot < room)
    tl.store(keep + slot, tl.load(order + scene * size + place, wanted), wanted)
    if mine == chunk - 1:
        filled = tl.minimum(kept_before + ahead + count_bits(my_kept), room)
        tl.store(count + scene, filled)
        while (filled < room) & (start + 32 * chunk >= size):
            tl.store(keep + filled + other, -1, filled + other < room)
            filled += WORDS


@Kernel
def _group(
    order,
    count,
    scratch,
    rows,
    group,
    size: tl.int32,
    start: tl.int32,
    chunk: tl.int32,
    WORDS: tl.constexpr,
):
    """After `_settle`, give each box of a word the first kept box that is it or suppresses it."""
    mine, scene = tl.program_id(0) % chunk, (tl.program_id(0) // chunk).to(tl.int64)
    _ticket, kept, _dropped, covered, table = _carve(scratch, scene, chunk)
    lane, other = tl.arange(0, 32), tl.arange(0, WORDS)
    all_kept = tl.load(kept + other, other < chunk, 0)
    sizes = count_bits(all_kept)
    ahead = tl.load(count + scene).to(tl.int32) - tl.sum(sizes, 0) + tl.cumsum(sizes, 0) - sizes

    column = table + 32 * mine + lane
    hits = tl.load(column[None, :] + 32 * chunk * other[:, None], other[:, None] <= mine, 0)
    hits = (hits | tl.where(other[:, None] == mine, 1 << lane[None, :], 0)) & all_kept[:, None]
    row = ahead[:, None] + count_bits(all_kept[:, None] & ~hits & (hits - 1))
    row = tl.min(tl.where(hits != 0, row, size), 0)

    share = tl.arange(0, _SHARES)[:, None]
    earlier = ((tl.load(covered + share * chunk + mine) >> lane[None, :]) & 1) != 0
    own = rows + ((scene * _SHARES + share) * chunk + mine) * 32 + lane[None, :]
    row = tl.minimum(row, tl.min(tl.load(own, earlier, size), 0))
    place = start + 32 * mine + lane
    box = tl.load(order + scene * size + place, place < size, 0)
    tl.store(group + scene * size + box, row, place < size)


@triton.jit
def _meets(table, sets):
    """For each column, whether any of its words shares a box with that row's set."""
    return tl.max((table & sets[:, None]).to(tl.uint32, bitcast=True), 0) != 0
