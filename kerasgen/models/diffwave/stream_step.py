"""One call of an exported stream, whose caller holds all the state in one float32 vector."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from kerasgen import noise
from kerasgen.backend import Tensor
from kerasgen.models.diffwave.tiles import Carry


class State(NamedTuple):
    tiles: Tensor  # How many have run.
    ahead: Tensor  # The frames received beyond that many tiles. A total would outgrow float32.
    recent: Tensor  # The last frames received.
    carry: Carry


class StreamStep:
    """Takes up to a tile of frames, and runs the next tile of the live `stream` if it can."""

    def __init__(self, vocoder: Any, settings: dict[str, Any]) -> None:
        sampler, self.plan = vocoder.tiled_sampler(**settings)
        self.vocoder, self.sampler = vocoder, sampler.for_live_audio()
        self.chunk_frames = self.sampler.tile_frames
        kept = (len(self.sampler.mel_offsets) + self.chunk_frames - 1, vocoder.recipe.bands)
        self._form = State(np.zeros(()), np.zeros(()), np.zeros(kept), self.sampler.first_carry())
        self.first_state = np.concatenate(tree.flatten(self._form), axis=None, dtype=np.float32)

    def __call__(self, mel: Tensor, frames: Tensor, seed: Tensor, state: Tensor) -> dict[str, Any]:
        """`frames` rows of `mel` count, and none means the end. Zeros are the first `state`."""
        from kerasgen.export.graphs import finished

        sampler, size = self.sampler, self.chunk_frames
        old = self._unpacked(ops.where(ops.max(state[:2]) > 0, state, self.first_state))
        tiles, ahead = (ops.cast(x, "int32") for x in (old.tiles, old.ahead))
        start, total = sampler.first_start + tiles * size, tiles * size + ahead + frames
        kept = np.arange(len(self._form.recent), dtype=np.int32)
        recent = _rows(ops.concatenate([old.recent, mel]), frames + kept)
        window = _rows(recent, ops.maximum(start + sampler.mel_offsets, 0) - total + len(kept))

        prepare, run = self.vocoder.tile_functions(sampler)
        key = noise.Key(seed, np.zeros(1, np.int32))
        prepared = prepare(window[None], start, key)
        carry, wave = run(old.carry, prepared, start, total, key, self.plan)

        has_ended = ops.equal(frames, 0)
        is_ready = has_ended | (total > start + sampler.mel_offsets[-1])
        ran, first = ops.cast(is_ready, "int32"), start - sampler.lag
        begin, end = (ops.clip(frame - first, 0, size) for frame in (0, total))
        audio = _rows(ops.reshape(wave, (size, -1)), begin + kept[:size])
        carry = tree.map_structure(lambda *both: ops.where(is_ready, *both), carry, old.carry)
        new = State(tiles + ran, ahead + frames - ran * size, recent, carry)
        parts = [ops.reshape(ops.cast(x, "float32"), (-1,)) for x in tree.flatten(new)]
        return {
            "audio": finished(self.vocoder.space, ops.reshape(audio, (-1,))),
            "samples": ran * (end - begin) * self.vocoder.recipe.hop,
            "next_state": ops.concatenate(parts),
            "done": has_ended & (first + size >= total),
        }

    def _unpacked(self, state: Tensor) -> State:
        forms = tree.flatten(self._form)
        ends = np.cumsum([form.size for form in forms]).tolist()
        parts = zip(ends, forms, strict=True)
        return tree.pack_sequence_as(
            self._form, [ops.reshape(state[end - x.size : end], x.shape) for end, x in parts]
        )


def _rows(array: Tensor, places: Tensor) -> Tensor:
    """Past an end, the end's row is repeated."""
    return ops.take(array, ops.clip(places, 0, array.shape[0] - 1), axis=0)
