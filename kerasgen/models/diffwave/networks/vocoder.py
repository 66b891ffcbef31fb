"""What `DiffWave` asks of a vocoder network."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from keras import ops, tree

from kerasgen import noise
from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import Tensor
from kerasgen.diffusion.process import Process
from kerasgen.diffusion.samplers import Plan
from kerasgen.layers.module import Module

# What a network makes of a mel once, for all steps: arrays of `(batch, frames, features)`.
MelFeatures = dict[str, Tensor]


class Effort(NamedTuple):
    """The work that one `quality` stands for."""

    steps: int
    iterations: int = 0  # Of the warm start's projections.
    guidance: int = 0  # Projections onto the mel of each step's estimate.
    matches: int = 0  # Rounds that give the result the mel's level in each band.


class WarmStart(Protocol):
    """Makes a first estimate of a window's audio, whose first `held` samples are already final."""

    def draft(self, white: Tensor, condition: MelFeatures, held: int) -> Any:
        """All that follows from `white` noise and the condition alone."""

    def __call__(self, draft: Any, previous: Tensor, iterations: int) -> Tensor:
        """Continue `previous`, if any: the last `2 * held` samples of the last estimate."""


class VocoderNetwork(Module):
    """A denoiser of waveforms, with the diffusion process that it is trained for.

    Waveforms are float32, `(batch, frames * hop)`. The defaults are those of plain diffusion.
    """

    process: Process
    reach: int  # The frames on each side that one pass depends on.
    tile_frames: int  # The frames that generation handles at a time.
    live_tile_frames: int  # The same, where the first audio should come soon.
    crop_frames: int  # The frames of a training example.
    batch_size: int
    efforts: Mapping[str, Effort]  # By `quality`.
    loss_names: tuple[str, ...] = ("denoiser_loss",)
    start: WarmStart | None = None
    guidance_from_noise = 0  # The least `Effort.guidance` without a warm start.
    # `sampler_loss` samples one example in so many, with each of these values of `warm_start`.
    sampled_in_training: tuple[int, tuple[bool, ...]]
    lead_in = 0  # Frames to make ahead of the first, for a network that ignores `bounds`.
    lookahead = 0  # Frames ahead of its output that `on_window` commits to `memory`.

    def __init__(self, recipe: MelRecipe, name: str) -> None:
        super().__init__(name)
        self.recipe = recipe
        # The entries of a condition that sampling reads, with their feature counts.
        self.condition_widths = {"mel": recipe.bands}
        self.silence = {"log_mel": recipe.log_floor}  # Entries that are not zero before the start.

    def condition(self, mel: Tensor) -> MelFeatures:
        return {"mel": mel}

    def training_mel(self, mel: Tensor, key: noise.Key) -> Tensor:
        """The mel to train on, given a recording's own."""
        return mel

    def call(self, noisy: Tensor, t: Tensor, condition: MelFeatures) -> Tensor:
        """What the process predicts, at steps `t`, `(batch,)`."""
        raise NotImplementedError

    def first_memory(self) -> Any:
        """What `on_window` starts from: float32 arrays, in any structure."""
        return ()

    def on_window(
        self,
        noisy: Tensor,
        t: Tensor,
        condition: MelFeatures,
        bounds: tuple[Tensor, Tensor],
        memory: Any,
    ) -> tuple[Tensor, Any]:
        """Like `call`, on each of a signal's windows in turn, which overlap by `2 * reach` frames.

        The output need not be right within `reach` frames of the ends. `bounds` are the window's
        frames at which the whole signal starts and ends. `memory` is the last window's.
        """
        return self(noisy, t, condition), memory

    def draw_noise(
        self, key: noise.Key, stream: int | Tensor, condition: MelFeatures, first: int | Tensor = 0
    ) -> Tensor:
        """Diffusion noise for the frames of `condition`, which start at frame `first`."""
        return self.colour(self.white_noise(key, stream, condition, first), condition)

    def white_noise(
        self, key: noise.Key, stream: int | Tensor, condition: MelFeatures, first: int | Tensor = 0
    ) -> Tensor:
        batch, frames, _ = ops.shape(tree.flatten(condition)[0])
        white = noise.normal(key, stream, (frames, self.recipe.hop), first)
        return ops.reshape(white, (batch, frames * self.recipe.hop))

    def colour(self, white: Tensor, condition: MelFeatures) -> Tensor:
        """The diffusion noise that unit white noise gives."""
        return white

    def losses_of(self, error: Tensor, clean: Tensor, condition: MelFeatures) -> dict[str, Tensor]:
        """Each loss in `loss_names`, per example, from the error of the prediction."""
        return {"denoiser_loss": ops.mean(ops.square(error), axis=1)}

    def default_plan(self, steps: int | None, warm_start: bool) -> Plan:
        """How to sample in `steps` steps; `None` asks for the best number."""
        raise NotImplementedError

    def guide(self, estimate: Tensor, condition: MelFeatures, projections: int) -> Tensor:
        """Improve a step's estimate of the clean audio."""
        return estimate

    def constrain(self, signal: Tensor) -> Tensor:
        """Correct the running signal after each sampling step."""
        return signal

    def finish(self, signal: Tensor, condition: MelFeatures, matches: int) -> Tensor:
        """Correct the result after the last step."""
        return signal
