"""Resolves a DDPM's sampling settings, which `DDPM.sample` explains."""

from typing import TYPE_CHECKING

from kerasgen.diffusion import samplers
from kerasgen.diffusion.reverse import ReverseStep
from kerasgen.diffusion.samplers import Sampler
from kerasgen.models.denoiser import SamplingLoop

if TYPE_CHECKING:
    from kerasgen.models.ddpm.model import DDPM

_DDIM_STEPS = 50


def sampling_loop(
    model: "DDPM",
    sampler: Sampler | None = None,
    steps: int | None = None,
    guidance_scale: float | None = None,
    spacing: str | None = None,
    clip: bool | None = None,
    repeats: int = 1,
    first_step: int | None = None,
    eta: float | None = None,
) -> SamplingLoop:
    """Resolve the settings that `sample` and `inpaint` explain, which every method takes.

    `first_step` is the step that sampling starts from, if not the last.
    """
    unset = {sampler, steps, guidance_scale, spacing, clip, first_step, eta} == {None}
    if unset and repeats == 1 and model.sampler == "dpm++" and model.solver:
        t = model.solver.t.astype(int)
        step = ReverseStep(model.prediction, None, model.solver)
        return SamplingLoop(model.denoiser, samplers.ddim(t, model.alpha_bars[t]), step, None)
    sampler = sampler or (model.sampler if eta is None else "ddim")
    scale = model.denoiser.guidance(guidance_scale)
    total = model.timesteps if first_step is None else first_step + 1
    usual = {"dpm++": model.task.usual_steps, "ddim": (_DDIM_STEPS, model.spacing)}
    usual_steps, usual_spacing = usual.get(str(sampler), (total, model.spacing))
    steps = min(usual_steps, total) if steps is None else steps
    t = samplers.visited_steps(total, steps, spacing or usual_spacing)
    t[0] = t[0] if first_step is None else first_step
    plan = samplers.named(sampler, t, model.alpha_bars[t], model.variance, eta)
    plan = samplers.with_repeats(plan, model.alpha_bars[t], repeats)
    if clip is None:
        is_guided = scale is not None or model.self_guidance != 1
        clip = model.clip and (is_guided or sampler != "dpm++")
    limit = float(clip and model.task.diffuses_the_data)
    return SamplingLoop(model.denoiser, plan, ReverseStep(model.prediction, limit), scale)
