"""What `DiffWave` asks of a vocoder network."""

import numpy as np
from keras import ops

from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import Tensor
from kerasgen.diffusion.process import Prediction
from kerasgen.diffusion.samplers import Plan
from kerasgen.layers.module import Module

# What a network makes of a mel once, for all steps: arrays of `(batch, frames, features)`.
Condition = dict[str, Tensor]


class VocoderNetwork(Module):
    """A denoiser of waveforms, with the diffusion process that it is trained for.

    Waveforms are float32, `(batch, frames * hop)`. The defaults are those of plain diffusion.
    """

    prediction: Prediction
    betas: np.ndarray  # The training schedule.
    reach: int  # The frames on each side that one pass depends on.
    tile_frames: int  # The frames that generation handles at a time.
    crop_frames: int  # The frames of a training example.
    batch_size: int
    loss_names: tuple[str, ...] = ("denoiser_loss",)
    has_warm_start = False
    lead_in = 0  # Frames to make ahead of the first, for a network that ignores `inside`.

    def __init__(self, recipe: MelRecipe, name: str) -> None:
        super().__init__(name)
        self.recipe = recipe
        # The entries of a condition that sampling reads, with their feature counts.
        self.condition_widths = {"mel": recipe.bands}

    def condition(self, mel: Tensor) -> Condition:
        return {"mel": mel}

    def call(self, noisy: Tensor, t: Tensor, condition: Condition, inside: Tensor = None) -> Tensor:
        """The `prediction` at steps `t`, `(batch,)`. `inside`, `(batch, frames, 1)`, is 0 or 1."""
        raise NotImplementedError

    def colour(self, white: Tensor, condition: Condition) -> Tensor:
        """The diffusion noise that unit white noise gives."""
        return white

    def losses_of(self, error: Tensor, clean: Tensor, condition: Condition) -> dict[str, Tensor]:
        """Each loss in `loss_names`, per example, from the error of the prediction."""
        return {"denoiser_loss": ops.mean(ops.square(error), axis=1)}

    def default_plan(self, steps: int | None, warm_start: bool) -> Plan:
        """How to sample in `steps` steps; `None` asks for the best number."""
        raise NotImplementedError

    def warm_start(self, guess: Tensor, condition: Condition, held: int) -> Tensor:
        """A first estimate of the speech, from a `guess` whose first `held` samples are final."""
        raise NotImplementedError

    def constrain(self, signal: Tensor, condition: Condition, last: bool | Tensor) -> Tensor:
        """Correct the running signal after a sampling step."""
        raise NotImplementedError
