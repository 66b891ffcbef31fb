"""Finds phases for given magnitudes: by integrating their differences, or by projections."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from kerasgen import backend
from kerasgen.audio.stft import STFT, Spectrum
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import neighbour_sum, pad, softly_normalised

_NEIGHBOURS = 4  # The bins on each side that have a say in a bin's phase.


def alternate_projections(
    stft: STFT,
    project: Callable[[Spectrum], Spectrum],
    guess: Tensor,
    iterations: int,
    momentum: float,
    held: int = 0,
) -> Tensor:
    """Fast Griffin-Lim (Perraudin et al. 2013), with any `project`ion of the spectrum.

    The first `held` samples of `guess` stay as they are, and the rest grows out of them.
    """

    def once(wave: Tensor) -> Tensor:
        wave = stft.inverse(project(stft(wave)))
        return ops.concatenate([guess[:, :held], wave[:, held:]], axis=1)

    def iterate(_: Tensor, waves: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        current, previous = waves
        return once((current - momentum * previous) / (1 - momentum)), current

    return once(ops.fori_loop(0, iterations, iterate, (guess, guess))[0])


class Votes(NamedTuple):
    """How each frame's phases follow from the previous frame's. Frames are on the first axis."""

    weights: Tensor  # Those of `neighbour_sum`.
    push: Tensor
    softness: Tensor


def phase_votes(in_time: Spectrum, across: Spectrum, push: Spectrum, quorum: Tensor) -> Votes:
    """The half of `integrate` that needs no earlier phases.

    Each bin of the previous frame is turned by `in_time`, and then votes on its own phase and,
    turned by `across`, on its neighbours'. The length of a turn is the weight of its vote.

    Args:
        in_time: The turn from the previous frame to this one, `(batch, frames, bins)`.
        across: The turn from the next lower bin to this one, no longer than 1.
        push: Added to the votes. Noise here makes unsure phases random.
        quorum: A sum of votes that is weaker than this counts for less in the next frame. Without
            it, votes that nearly cancel would grow rounding errors into other phases.
    """
    in_time, across, push = (
        x.map(lambda p: ops.swapaxes(p, 0, 1)) for x in (in_time, across, push)
    )

    def shifted(turns: Spectrum, bins: int) -> Spectrum:
        """Bin k gets what bin k + `bins` had."""
        size, start = turns.real.shape[-1], max(bins, 0)
        widths = ((0, 0), (0, 0), (max(-bins, 0), start))
        return turns.map(lambda x: pad(x, widths)[..., start : start + size])

    votes, down = [in_time], shifted(across, 1).conjugate()
    for _ in range(_NEIGHBOURS):
        votes = [shifted(votes[0], -1).turned(across), *votes, shifted(votes[-1], 1).turned(down)]
    real, imag = (ops.stack(parts, axis=2) for parts in zip(*votes, strict=True))
    frames, batch, taps, bins = ops.shape(real)
    softness = ops.swapaxes(quorum, 0, 1)[:, :, None] ** 2 + 1e-30
    matrices = ops.concatenate([real, -imag, imag, real], axis=2)
    return Votes(
        ops.reshape(matrices, (frames, batch, 2, 2, taps, bins)), ops.stack(list(push), 2), softness
    )


def integrate(first: Spectrum, votes: Votes) -> Spectrum:
    """The unit phasors, `(batch, frames, bins)`, that follow those of `first`, `(batch, bins)`."""

    def next_frame(phases: Tensor, frame: Votes) -> tuple[Tensor, Tensor]:
        phases = softly_normalised(
            neighbour_sum(phases, frame.weights) + frame.push, frame.softness
        )
        return phases, phases

    phases = ops.stack(list(first), axis=1)
    _, phases = backend.scan(next_frame, phases, votes, phases)
    return Spectrum(*(ops.swapaxes(phases[:, :, part], 0, 1) for part in range(2))).with_magnitude(
        1.0
    )
