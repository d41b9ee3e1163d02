"""The steps of suppression on a CPU: each kept box strikes out the undecided boxes near it.

An IoU above t needs the centres within ``(1 - t) * (ra + rb)``, r being half diagonals: a part
that fills the fraction t of a rectangle has its centroid within 1 - t of the half sizes, and the
intersection is such a part of both boxes. The same holds along z. So each box has a reach, and the
boxes go into tiles whose bounds cover their reaches.

The IoU is also at most the ratio of the sizes, so size is a fourth axis of those bounds. Boxes of
very different widths go into different tiles, or a few wide ones would stretch them all.

Most kept boxes have a rival or two, which would leave a vector nearly empty. So the pairs wait
until there are enough of them, or until the turn of a rival comes.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu import tiles as tiles_cpu
from ...._geometry.cpu.boxes import (
    FRAME,
    HALF_X,
    HALF_Y,
    HALF_Z,
    VOLUME,
    gather_frames,
    is_solid,
    measure_pairs,
    repeat_frame,
    write_frame,
)
from ...._geometry.cpu.tiles import TILE, Tiles
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import Strided, helper, inline, optional, signed, unsigned
from ...._runtime.cpu.simd import LANES, load, maximum, minimum, store

# The bounds on the IoU give way by this much, more than its rounding error.
_SLACK = 1e-4
# Boxes share tiles if their widths are within this factor, as those of people and lorries are.
_ALIKE = 32
# Fewer waiting pairs than this leave lanes idle. More would often spill into a second vector.
_ENOUGH = LANES * 3 // 4
_REACH, _REACH_Z, _SIZE, _THRESHOLD = range(4)  # rows of `Scene.traits`
_TILES, _RIVALS, _KEEPERS = range(3)  # rows of `Scene.near`
NO_LABELS = np.empty((0, 0), np.int64)


class Scene(NamedTuple):
    """Scratch space for one scene. A box's slot is its place in the tiles."""

    frames: Array  # by slot
    traits: Array  # by slot, the reach across and along z and the size; by pair, the threshold
    labels: Array  # by slot, or empty
    undecided: Array  # by tile, with a bit for each slot
    slots: Array  # by box; -1 for an empty or non-finite one
    near: Array  # the tiles near a box, and the two slots of each waiting pair
    keepers: Array  # by slot, the slot of the box that suppressed it; or empty


def allocate(size: int, real: Any, labelled: bool, grouped: bool = False) -> tuple[Tiles, Scene]:
    """Scratch space for up to `size` boxes of the type `real`."""
    room = size + TILE
    scene = Scene(
        np.empty((room, FRAME)),
        np.empty((4, room), real),
        np.empty(room, np.int64) if labelled else optional(None),
        np.empty(room // TILE, np.int64),
        np.empty(size, np.int32),
        np.empty((3, room + 256), np.int32),
        np.empty(room, np.int64) if grouped else optional(None),
    )
    return tiles_cpu.allocate(size, real, axes=4), scene


@helper
def rank(scores: Strided, bits: Strided, length: int, ranks: Array, counts: Array) -> None:
    """List the boxes by falling score in ``ranks[0, 1]``, by a stable radix sort on bytes."""
    keys, order, next_keys, next_order = ranks[0, 0], ranks[0, 1], ranks[1, 0], ranks[1, 1]
    magnitude = np.iinfo(bits.dtype).max
    for i in range(length):
        size = bits[i] & magnitude  # -0.0 has that of 0.0
        key = magnitude - size if scores[i] > 0 else magnitude + size
        keys[i], order[i] = key if scores[i] == scores[i] else -1, i
    for shift in range(0, 8 * bits.itemsize, 8):
        simd.clear(counts, 0, 256)
        for i in range(length):
            counts[keys[i] >> shift & 255] += 1
        end = 0
        for digit in range(256):
            counts[digit], end = end, end + counts[digit]
        for i in range(length):
            digit = keys[i] >> shift & 255
            place = np.uint32(counts[digit])
            counts[digit] += 1
            next_keys[place], next_order[place] = keys[i], order[i]
        keys, order, next_keys, next_order = next_keys, next_order, keys, order


@helper
def arrange(
    tiles: Tiles, scene: Scene, boxes: Strided, length: int, threshold: float, measure: int
) -> int:
    """Put the boxes that are neither empty nor non-finite into tiles, and count them."""
    xyz, index, bounds, traits = tiles.xyz, tiles.index, tiles.bounds, scene.traits
    count = 0
    for i in range(length):
        scene.slots[i] = -1
        if is_solid(boxes[i], measure):
            xyz[0, count], xyz[1, count] = boxes[i, 0], boxes[i, 1]
            xyz[2, count] = boxes[i, 2] if measure == VOLUME else 0
            xyz[3, count], index[0, count] = max(boxes[i, 3], boxes[i, 4]), i
            count += 1
    stop = signed(count)
    while stop:
        start = _move_widest_last(tiles, stop)
        tiles_cpu.sort(tiles, start, stop, signed(tiles_cpu.CROWD))
        stop = start

    share = 1 - threshold + _SLACK
    for tile in range(tiles_cpu.shape_of(count)[0]):
        start, held = tile * TILE, min(TILE, count - tile * TILE)
        scene.undecided[tile] = (2 << (held - 1)) - 1
        for slot in range(start, start + held):
            frame = scene.frames[slot]
            scene.slots[index[0, slot]] = slot
            traits[_REACH, slot] = share * write_frame(boxes[index[0, slot]], measure, frame)
            traits[_REACH_Z, slot] = share * frame[HALF_Z]
            traits[_SIZE, slot] = frame[HALF_X] * frame[HALF_Y] * frame[HALF_Z]
        for slot in range(start + held, start + TILE):  # copies of a box stretch no bounds
            for row in range(3):
                xyz[row, slot], traits[row, slot] = xyz[row, start], traits[row, start]
        _bound_tile(tiles, traits, tile)
    tiles_cpu.bound_blocks(bounds, count)
    return count


@inline
def _bound_tile(tiles: Tiles, traits: Array, tile: int) -> None:
    """Around its boxes' reaches on three axes, and their sizes on the fourth."""
    for axis in range(4):
        low = high = load(traits, (_SIZE, tile * TILE))
        for step in range(TILE // LANES):
            i = tile * TILE + step * LANES
            least = most = load(traits, (_SIZE, i))
            if axis < 3:
                centres = load(tiles.xyz, (axis, i))
                reach = load(traits, (_REACH_Z if axis == 2 else _REACH, i))
                least, most = centres - reach, centres + reach
            low, high = (minimum(low, least), maximum(high, most)) if step else (least, most)
        tiles.bounds[axis, tile] = simd.least(low)
        tiles.bounds[4 + axis, tile] = simd.greatest(high)


@inline
def _move_widest_last(tiles: Tiles, stop: int) -> int:
    """Among the slots up to `stop`, whose widths are in the spare row. Gives where they start."""
    xyz, index, widest, start = tiles.xyz, tiles.index, 0.0, 0
    for i in range(unsigned(stop)):
        if xyz[3, i] > widest:
            widest = xyz[3, i]
    least = widest / _ALIKE
    for i in range(unsigned(stop)):
        if xyz[3, i] < least:
            for row in range(4):
                xyz[row, i], xyz[row, start] = xyz[row, start], xyz[row, i]
            index[0, i], index[0, start] = index[0, start], index[0, i]
            start += 1
    return start


@inline
def is_undecided(scene: Scene, slot: int) -> bool:
    return bool(scene.undecided[slot // TILE] >> (slot % TILE) & 1)


@inline
def _decide(scene: Scene, slot: int) -> None:
    scene.undecided[slot // TILE] &= ~(1 << (slot % TILE))


@inline
def challenge(
    tiles: Tiles, scene: Scene, count: int, slot: int, threshold: float, waiting: int
) -> int:
    """Keep the box in `slot`, and pair it with those it may suppress. Gives the pairs that wait."""
    _decide(scene, slot)
    store(scene.near, (_KEEPERS, waiting), slot)
    store(scene.traits, (_THRESHOLD, waiting), threshold)
    xyz, traits, near_tiles = tiles.xyz, scene.traits, scene.near[_TILES]
    x, y, z = xyz[0, slot], xyz[1, slot], xyz[2, slot]
    reach, reach_z, size = traits[_REACH, slot], traits[_REACH_Z, slot], traits[_SIZE, slot]
    real, ratio = xyz.dtype.type, threshold - _SLACK
    least, most = (size * ratio, size / ratio) if ratio > 0 else (0.0, np.inf)
    low = (x - reach, y - reach, z - reach_z, real(least))
    high = (x + reach, y + reach, z + reach_z, real(most))
    for hit in range(tiles_cpu.search_anywhere(tiles, count, low, high, near_tiles)):
        tile = signed(np.uint32(near_tiles[unsigned(hit)]))  # so known not to be negative
        mask = 0
        for step in range(TILE // LANES):
            i = tile * TILE + step * LANES
            dx, dy = load(xyz, (0, i)) - x, load(xyz, (1, i)) - y
            both, sizes = load(traits, (_REACH, i)) + reach, load(traits, (_SIZE, i))
            close = dx * dx + dy * dy <= both * both
            close &= minimum(sizes, size) >= ratio * maximum(sizes, size)
            rivals = simd.bits(close)
            if len(scene.labels):
                rivals &= simd.bits(load(scene.labels, i) == scene.labels[slot])
            mask |= rivals << (step * LANES)
        mask &= scene.undecided[tile]
        while mask:
            scene.near[_RIVALS, unsigned(waiting)] = tile * TILE + simd.lowest_bit(mask)
            mask &= mask - 1
            waiting += 1
    store(scene.near, (_RIVALS, waiting), slot)  # fills the last vector, to no effect
    return waiting


@inline
def settle(scene: Scene, slot: int, measure: int, waiting: int) -> int:
    """Drop the suppressed rivals, if `slot` is a rival or enough wait. Gives the pairs left."""
    frames, rivals, keepers = scene.frames, scene.near[_RIVALS], scene.near[_KEEPERS]
    if not waiting or (waiting < _ENOUGH and not simd.bits(load(rivals, 0) == slot)):
        return waiting
    kept = gather_frames(frames, keepers, 0, measure)
    thresholds = load(scene.traits, (_THRESHOLD, 0))
    for start in range(0, waiting, LANES):
        if start == LANES:  # from here on, all pairs are those of the last kept box
            kept = repeat_frame(frames, keepers[LANES - 1])
            thresholds = simd.splat(scene.traits[_THRESHOLD, LANES - 1])
        others = gather_frames(frames, rivals, start, measure)
        mask = simd.bits(measure_pairs(kept, others, measure, scene.traits) > thresholds)
        mask &= (1 << min(LANES, waiting - start)) - 1
        while mask:
            pair = start + simd.lowest_bit(mask)
            if len(scene.keepers) and is_undecided(scene, rivals[pair]):
                scene.keepers[rivals[pair]] = keepers[min(pair, LANES - 1)]
            _decide(scene, rivals[pair])
            mask &= mask - 1
    return 0
