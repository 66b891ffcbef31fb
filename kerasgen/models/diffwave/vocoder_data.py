"""What a vocoder trains on: audio alone, or mels with their audio."""

import dataclasses
from typing import Any

import numpy as np
from keras import ops

from kerasgen.audio.mel import MelRecipe
from kerasgen.audio.mel_checks import as_mel, oriented
from kerasgen.audio.translation import Translation
from kerasgen.audio.waves import as_clips, as_waves, to_float
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad
from kerasgen.data.batches import Batching, Crops, PairedCrops, StepBatches
from kerasgen.models.conditions import Condition
from kerasgen.models.spaces.waves import Waves, unzipped

_SHORTEST_EXAMPLE = 8  # In frames.
_SPARE_FRAMES = 4  # Toolkits pad in different ways, so a mel and its audio may differ by this.


@dataclasses.dataclass(frozen=True)
class Recordings(Waves):
    """Audio of any length. `shape` is that of a training crop."""

    recipe: MelRecipe = dataclasses.field(kw_only=True)

    hub_task = "audio-to-audio"

    def check_batch(self, x: Any, y: Any) -> None:
        if len(x.shape) == 3 and y is not None:
            as_mel(x[0], self.recipe)  # A dataset's axes cannot be swapped for it.
            paired(x, y, Translation(None, self.recipe))
            x = y
        shape, shortest = as_waves(x).shape, _SHORTEST_EXAMPLE * self.recipe.hop
        if len(shape) != 2 or shape[1] < shortest:
            raise ValueError(
                f"The dataset gives audio of shape {shape}. Expected batches, (batch, samples), of "
                f"at least {shortest} samples."
            )

    def batches(
        self, x: Any, y: Any, weights: Any, condition: Condition, batching: Batching
    ) -> StepBatches:
        x, y = unzipped(x, y)
        if y is None:
            return Crops(as_clips(x), None, weights, self.shape[0], batching)
        mels, clips = paired(x, y, Translation(None, self.recipe))
        return PairedCrops(mels, self.recipe, clips, None, weights, self.shape[0], batching)

    def of_batch(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Audio of whole frames, and its mel or `None`."""
        hop = self.recipe.hop
        if len(x.shape) == 2:
            return to_float(x)[:, : ops.shape(x)[1] // hop * hop], None
        waves = pad(to_float(y), ((0, 0), (0, (_SPARE_FRAMES + 1) * hop)))
        return waves[:, : ops.shape(x)[1] * hop], ops.cast(x, "float32")


def paired(mels: Any, waves: Any, translation: Translation) -> tuple[list, list]:
    """Checked mels in the vocoder's recipe, and their clips."""
    if np.ndim(mels[0]) < 2 or len(mels) != len(waves):
        raise ValueError(
            "A vocoder trains on audio alone, or on as many mels as clips: `fit(mels, clips)`. "
            "For labels, make a model with `num_classes`."
        )
    mels = (translation.checked(oriented(mel, translation.source.bands)) for mel in mels)
    mels, clips = map(list, zip(*map(translation.pair, mels, as_clips(waves)), strict=True))
    hop = translation.target.hop
    for i, (mel, clip) in enumerate(zip(mels, clips, strict=True)):
        if abs(len(mel) - len(clip) / hop) > _SPARE_FRAMES:
            raise ValueError(
                f"Mel {i} has {len(mel)} frames, but its clip has {len(clip) // hop}, at {hop} "
                "samples each. Align them, and check the clip's sample rate."
            )
    return mels, clips
