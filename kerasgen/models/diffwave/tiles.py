"""Vocoding in tiles of one size, so that any length takes bounded memory and one compilation.

The steps form a pipeline. A pass of the network is wrong within `reach` frames of its window's
ends, so each step keeps the end of its input for the next tile, and runs `reach` frames behind
the step before it. Noise is keyed by absolute position. Nothing is crossfaded, and a network
with a strictly bounded reach gives exactly what it would give on the whole signal.

The first half of a tile's work, `prepare`, needs nothing from earlier tiles, so it can run ahead.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from kerasgen import backend, noise, streams
from kerasgen.backend import Tensor
from kerasgen.diffusion import process, samplers
from kerasgen.diffusion.reverse import ReverseStep, SolverState
from kerasgen.models.diffwave.networks.vocoder import Effort, MelFeatures, VocoderNetwork

_UNKNOWN_LENGTH = 2**30
Place = tuple[
    Tensor, Tensor, Tensor, noise.Key
]  # The step, the first frame, all frames, the noise.


class Window(NamedTuple):
    """A tile's mel frames, with the `start` and `frames` that `TiledSampler` asks for."""

    mel: np.ndarray
    start: np.int32
    frames: np.int32


class Carry(NamedTuple):
    """What one tile hands to the next."""

    condition: MelFeatures  # The frames that the later steps have yet to reach.
    warm_overlap: Tensor  # The end of the warm start: `reach` final frames, `reach` tentative.
    step_overlaps: Tensor  # The last `2 * reach` frames of each step's input.
    step_memories: Any  # What the network keeps of each step.


class Prepared(NamedTuple):
    """What a tile needs that follows from its own mel frames alone."""

    condition: MelFeatures
    draft: Any  # The warm start's.
    noise: Tensor  # The first step's.


@dataclass(frozen=True)
class TiledSampler:
    """The two halves of the tile function, and the arithmetic of its positions."""

    network: VocoderNetwork
    effort: Effort
    warm_start: bool
    tile_frames: int

    @property
    def steps(self) -> int:
        return self.effort.steps

    @property
    def first_start(self) -> int:
        """The frame at which the first tile starts. Each next one starts `tile_frames` later."""
        return -self.network.lead_in

    @property
    def lag(self) -> int:
        """How many frames a tile's audio lies behind its start."""
        return self.steps * self.network.reach

    @property
    def mel_offsets(self) -> np.ndarray:
        """The mel frames that a tile reads, from its start. Past an end, repeat the end frame."""
        return np.arange(-self.network.reach, self.tile_frames + self.network.reach, dtype=np.int32)

    def for_live_audio(self) -> "TiledSampler":
        return replace(self, tile_frames=self.network.live_tile_frames)

    def windows(self, chunks: Iterable[np.ndarray]) -> Iterator[Window]:
        """The tiles of one mel, which arrives in `chunks`, each as soon as its frames are there."""
        start, offsets = self.first_start, self.mel_offsets
        pending, dropped = np.zeros((0, self.network.recipe.bands), np.float32), 0
        source, frames = iter(chunks), _UNKNOWN_LENGTH
        while True:
            while frames == _UNKNOWN_LENGTH and dropped + len(pending) <= start + offsets[-1]:
                chunk = next(source, None)
                if chunk is None:
                    frames = dropped + len(pending)
                else:
                    pending = np.concatenate([pending, chunk])
            if max(start - self.lag, 0) >= frames:
                return
            mel = pending.take(start + offsets - dropped, axis=0, mode="clip")
            yield Window(mel[None], np.int32(start), np.int32(frames))
            start += self.tile_frames
            spent = int(np.clip(start + offsets[0] - dropped, 0, len(pending) - 1))
            pending, dropped = pending[spent:], dropped + spent

    def first_carry(self) -> Carry:
        network = self.network
        overlap = 2 * network.reach * network.recipe.hop
        history = self.lag + network.reach
        return Carry(
            {
                name: np.full((1, history, width), network.silence.get(name, 0), np.float32)
                for name, width in network.condition_widths.items()
            },
            np.zeros((1, overlap), np.float32),
            np.zeros((self.steps, 1, overlap), np.float32),
            keras.tree.map_structure(
                lambda x: x[None].repeat(self.steps, 0), network.first_memory()
            ),
        )

    def prepare(self, mel: Tensor, start: Tensor, key: noise.Key) -> Prepared:
        """Analyse the frames at `start + mel_offsets`, `(1, len(mel_offsets), bands)`."""
        network, first = self.network, start - self.network.reach
        condition, draft, epsilon = network.condition(mel), (), ()
        if self.warm_start and network.start:
            white = network.white_noise(key, streams.VOCODER_GUESS, condition, first)
            draft = network.start.draft(white, condition, network.reach * network.recipe.hop)
        if self.steps:
            epsilon = network.draw_noise(key, streams.START, condition, first)
        kept = {name: condition[name] for name in network.condition_widths}
        return Prepared(kept, draft, epsilon)

    def __call__(
        self,
        carry: Carry,
        prepared: Prepared,
        start: Tensor,
        frames: Tensor,
        key: noise.Key,
        plan: samplers.Plan,
    ) -> tuple[Carry, Tensor]:
        """Make the audio of the `tile_frames` frames from `start - lag`.

        Args:
            carry: From the previous tile, or `first_carry()`.
            prepared: What `prepare` gave for this tile.
            start: Where this tile starts.
            frames: The length of the whole mel, or any number past this tile if not yet known.
            key: The noise of one sample.
            plan: The sampler's coefficients, for `steps` steps.
        """
        network, reach, window = self.network, self.network.reach, prepared.condition
        signal, warm_overlap = self._first_signal(carry.warm_overlap, prepared, plan)
        history = {
            name: ops.concatenate([kept, window[name][:, reach:-reach]], axis=1)
            for name, kept in carry.condition.items()
        }

        def take_step(signal: Tensor, entry: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
            step, (overlap, memory) = entry
            noisy = ops.concatenate([overlap, signal], axis=1)
            first = start - (step + 2) * reach
            offset = (self.steps - 1 - step) * reach
            condition = keras.tree.map_structure(lambda x: self._window(x, offset), history)
            end = first + reach + self.tile_frames + network.lookahead
            cleaner, memory = backend.cond(
                ops.logical_and(first + reach < frames, end > 0),
                lambda: self._denoise(noisy, memory, condition, (step, first, frames, key), plan),
                lambda: (noisy, memory),
            )
            return self._trim(cleaner), (noisy[:, signal.shape[1] :], memory)

        states = (carry.step_overlaps, carry.step_memories)
        if self.steps:
            form = keras.tree.map_structure(lambda x: x[0], states)
            steps = ops.arange(self.steps, dtype="int32")
            signal, states = backend.scan(take_step, signal, (steps, states), form)
        kept = {name: values[:, self.tile_frames :] for name, values in history.items()}
        return Carry(kept, warm_overlap, *states), signal

    def _first_signal(
        self, overlap: Tensor, prepared: Prepared, plan: samplers.Plan
    ) -> tuple[Tensor, Tensor]:
        """The first step's input for this tile, and the next warm overlap."""
        network = self.network
        if not (self.warm_start and network.start):
            return self._trim(prepared.noise), overlap
        estimate = network.start(prepared.draft, overlap, self.effort.iterations)
        if self.steps:
            signal = process.add_noise(estimate, prepared.noise, plan.at(0).level)
        else:
            signal = network.finish(estimate, prepared.condition, self.effort.matches)
        return self._trim(signal), estimate[:, -overlap.shape[1] :]

    def _denoise(
        self, noisy: Tensor, memory: Any, condition: MelFeatures, place: Place, plan: samplers.Plan
    ) -> tuple[Tensor, Any]:
        step, first, frames, key = place
        network, row, size = self.network, plan.at(step), len(self.mel_offsets)
        bounds = (ops.clip(-first, 0, size), ops.clip(frames - first, 0, size))
        output, memory = network.on_window(noisy, row.t[None], condition, bounds, memory)

        def guide(estimate: Tensor) -> Tensor:
            projections = self.effort.guidance
            return network.guide(estimate, condition, projections) if projections else estimate

        def finish() -> Tensor:
            return network.finish(network.constrain(signal), condition, self.effort.matches)

        def add_fresh_noise() -> Tensor:  # Outside the step, so that the last one draws none.
            fresh = network.draw_noise(key, streams.VOCODER_STEPS + step, condition, first)
            return network.constrain(signal + row.fresh_noise * fresh)

        reverse_step = ReverseStep(network.process.prediction)
        signal = reverse_step(SolverState(noisy), row, output, 0, guide).noisy
        if self.steps == 1:
            return finish(), memory
        return backend.cond(ops.equal(step, self.steps - 1), finish, add_fresh_noise), memory

    def _window(self, values: Tensor, offset: Tensor) -> Tensor:
        return ops.slice(values, (0, offset, 0), (1, len(self.mel_offsets), values.shape[-1]))

    def _trim(self, window: Tensor) -> Tensor:
        margin = self.network.reach * self.network.recipe.hop
        return window[:, margin:-margin]
