"""A DDPM's usual task. Imputation and upsampling each change some of it."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasgen.models.denoiser import Formulation
from kerasgen.networks.denoising import UNetConfig
from kerasgen.networks.unet import default_widths

if TYPE_CHECKING:
    from kerasgen.models.ddpm.model import DDPM

PREVIEWS = 16
_SCORED_TERMS = 16
_SELF_GUIDED_STEPS = 48  # The many at the clean end smooth away what is left of the patches.
_LEAST_FAST_SIDES = (32, 48)  # For ordinary pictures, and for measurements.


@dataclasses.dataclass(frozen=True, eq=False)
class Synthesis(Formulation):
    """Draws whole examples from noise, with the defaults, previews and scores that suit that."""

    model: "DDPM"

    prediction, verbs = "velocity", ("sample", "inpaint", "export")

    @property
    def usual_unet(self) -> UNetConfig:
        return UNetConfig(default_widths(*self.model.space.shape[:-1]))

    @property
    def usual_architecture(self) -> str:
        least = _LEAST_FAST_SIDES[self.is_measured]
        return "fast" if max(self.model.space.shape[:2]) >= least else "unet"

    @property
    def is_measured(self) -> bool:
        """Whether the data may be measurements, whose spread matters more than their looks."""
        return self.model.condition.has_arrays or self.model.space.dtype != "uint8"

    @property
    def usual_steps(self) -> tuple[int, str]:
        """The number and the spacing of DPM-Solver++'s steps."""
        # Measurements vary little beside their range, and a long last step would flatten that.
        is_fine = self.model.condition.has_arrays or np.ndim(self.model.space.low)
        usual = self.model.design
        steps = usual.steps if self.model.self_guidance == 1 else _SELF_GUIDED_STEPS
        return (24, "quadratic") if is_fine else (steps, usual.spacing)

    @property
    def inpainting(self) -> dict[str, Any]:
        """Its default settings. Revisiting each step lets new pixels fit in with the known ones."""
        return {"sampler": "ddpm", "steps": min(10, self.model.timesteps), "repeats": 8}

    @property
    def usage(self) -> str:
        given = "condition=c" if self.model.condition.has_arrays else "16"
        return f"samples = model.sample({given}, seed=0)"

    def preview(self, examples: Any) -> np.ndarray | None:
        """A card has no examples, so a model with a `condition_shape` samples without one."""
        labels = np.arange(PREVIEWS) % (self.model.num_classes or 1)
        given = self.model.condition.bare(labels if self.model.num_classes else None, PREVIEWS)
        return self.model.sample(PREVIEWS, labels=given, seed=0)

    def to_score(self, x: Any, y: Any, count: int) -> tuple[np.ndarray, Any]:
        """Examples of the model's shape, and what to sample with to compare with them."""
        return x, y

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        steps = min(_SCORED_TERMS, self.model.timesteps)
        bits = self.model.bits_per_dim(x, y, steps=steps, seed=seed)
        return {"bits per dimension (estimated bound)": float(bits.mean())}
