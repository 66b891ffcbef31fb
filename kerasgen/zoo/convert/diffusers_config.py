"""Turns diffusers' configs into the arguments of our models."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kerasgen.checks import MOST_ENTRIES, require_integer
from kerasgen.diffusion import schedules

AUTOENCODERS = ("AutoencoderKL", "VQModel")
_SPACINGS = ("leading", "trailing", "linspace")
_PREDICTIONS = {"epsilon": "noise", "v_prediction": "velocity", "sample": "clean"}
# `EMAModel.save_pretrained` writes its own settings into the U-Net's config.
_AVERAGING_DECAY = ("decay", "min_decay", "inv_gamma", "power", "use_ema_warmup")
_AVERAGING = (*_AVERAGING_DECAY, "optimization_step", "update_after_step")
_VARIANCES = {"fixed_small": "small", "fixed_small_log": "small", "fixed_large": "large"}


class _Options:
    """A config whose options are ticked off as they are read, so that none goes unnoticed."""

    def __init__(self, config: Mapping[str, Any], what: str) -> None:
        self.unread, self.what = dict(config), what

    def take(self, name: str, default: Any, *others: Any) -> Any:
        """An option's value. `default` is diffusers' own; `others` are the rest that we handle."""
        value = self.unread.pop(name, default)
        if ... not in others and value not in (default, *others):
            self.refuse(name, value)
        return value

    def refuse(self, name: str, value: Any) -> None:
        raise ValueError(f"The importer does not handle {name}={value!r} of the {self.what}.")

    def finish(self) -> None:
        for name, value in self.unread.items():
            if not name.startswith("_"):
                self.refuse(name, value)


def translate(unet: Mapping[str, Any], scheduler: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The arguments, and whether the step features put their cosines first."""
    options = _Options(unet, "U-Net")
    cosines_first = options.take("flip_sin_to_cos", True, False)
    return {**_unet(options), **_scheduler(_Options(scheduler, "scheduler"))}, cosines_first


def _unet(options: _Options) -> dict[str, Any]:
    fixed = {
        "_class_name": "UNet2DModel",
        "act_fn": "silu",
        "center_input_sample": False,
        "class_embed_type": None,
        "downsample_type": "conv",
        "mid_block_scale_factor": 1,
        "mid_block_type": "UNetMidBlock2D",
        "num_class_embeds": None,
        "num_train_timesteps": None,
        "resnet_time_scale_shift": "default",
        "time_embedding_type": "positional",
        "upsample_type": "conv",
    }
    for name, value in fixed.items():
        options.take(name, value)
    for without_effect in _AVERAGING:
        options.take(without_effect, None, ...)
    widths = options.take("block_out_channels", [224, 448, 672, 896], ...)
    options.take("time_embedding_dim", None, 4 * widths[0])
    down = options.take("down_block_types", ["DownBlock2D"] + 3 * ["AttnDownBlock2D"], ...)
    if len(down) != len(widths) or not set(down) <= {"DownBlock2D", "AttnDownBlock2D"}:
        options.refuse("down_block_types", down)
    up = options.take("up_block_types", 3 * ["AttnUpBlock2D"] + ["UpBlock2D"], ...)
    if up != [kind.replace("Down", "Up") for kind in reversed(down)]:
        options.refuse("up_block_types", up)
    size, channels = options.take("sample_size", None, ...), options.take("in_channels", 3, ...)
    if size is None:
        options.refuse("sample_size", size)
    if (outputs := options.take("out_channels", 3, ...)) != channels:
        options.refuse("out_channels", outputs)
    if (groups := options.take("norm_num_groups", 32, ...)) is None:
        options.refuse("norm_num_groups", groups)
    options.take("attn_norm_num_groups", None, groups)
    config = {
        "image_shape": [*np.broadcast_to(size, 2).tolist(), channels],
        "widths": widths,
        "blocks_per_level": options.take("layers_per_block", 2, ...),
        "attention_levels": [level for level, kind in enumerate(down) if kind.startswith("Attn")],
        "middle_attention": options.take("add_attention", True, False),
        "head_width": options.take("attention_head_dim", 8, ...),
        "dropout": options.take("dropout", 0.0, ...),
        "norm_groups": groups,
        "norm_epsilon": options.take("norm_eps", 1e-5, ...),
        "pad_before_halving": bool(options.take("downsample_padding", 1, 0)),
        "frequency_shift": options.take("freq_shift", 0, ...),
    }
    options.finish()
    return config


def autoencoder(config: Mapping[str, Any]) -> tuple[dict[str, Any], float]:
    """The arguments of a `LatentAutoencoder`, and what a pipeline multiplies its latents by."""
    options = _Options(config, "autoencoder")
    has_codes = options.take("_class_name", *AUTOENCODERS) == "VQModel"
    fixed = {
        "act_fn": "silu",
        "lookup_from_codebook": False,
        "norm_type": "group",
        "use_post_quant_conv": True,
        "use_quant_conv": True,
    }
    for name, value in fixed.items():
        options.take(name, value)
    for for_pipelines in ("force_upcast", "latents_mean", "latents_std", "shift_factor"):
        options.take(for_pipelines, None, ...)
    widths = options.take("block_out_channels", [64], ...)
    down = options.take("down_block_types", ["DownEncoderBlock2D"], ...)
    if list(down) != ["DownEncoderBlock2D"] * len(widths):
        options.refuse("down_block_types", down)
    up = options.take("up_block_types", ["UpDecoderBlock2D"], ...)
    if list(up) != ["UpDecoderBlock2D"] * len(widths):
        options.refuse("up_block_types", up)
    size, channels = options.take("sample_size", 32, ...), options.take("in_channels", 3, ...)
    if (outputs := options.take("out_channels", 3, ...)) != channels:
        options.refuse("out_channels", outputs)
    inner = options.take("latent_channels", 3 if has_codes else 4, ...)
    arguments = {
        "image_shape": [*np.broadcast_to(size, 2).tolist(), channels],
        "widths": widths,
        "blocks_per_level": options.take("layers_per_block", 1, ...),
        "middle_attention": options.take("mid_block_add_attention", True, False),
        "norm_groups": options.take("norm_num_groups", 32, ...),
        "latent_channels": options.take("vq_embed_dim", None, ...) or inner,
        "inner_channels": inner,
        "num_codes": options.take("num_vq_embeddings", 256, ...) if has_codes else None,
    }
    scale = options.take("scaling_factor", 0.18215, ...)
    options.finish()
    return arguments, scale


def _scheduler(options: _Options) -> dict[str, Any]:
    options.take("_class_name", "DDPMScheduler", "DDIMScheduler")
    options.take("clip_sample_range", 1.0)
    options.take("rescale_betas_zero_snr", False)
    options.take("set_alpha_to_one", True)
    options.take("steps_offset", 0)
    options.take("thresholding", False)
    for without_effect in ("dynamic_thresholding_ratio", "sample_max_value", "tensor_format"):
        options.take(without_effect, None, ...)
    steps = options.take("num_train_timesteps", 1000, ...)
    require_integer("num_train_timesteps", steps, 1, MOST_ENTRIES)
    first, last = options.take("beta_start", 1e-4, ...), options.take("beta_end", 0.02, ...)
    betas = {
        "linear": schedules.linear(steps, first, last),
        "scaled_linear": schedules.linear(steps, first**0.5, last**0.5) ** 2,
        "sigmoid": first + (last - first) / (1 + np.exp(-np.linspace(-6, 6, steps))),
        "squaredcos_cap_v2": schedules.cosine(steps),
    }
    kind = options.take("beta_schedule", "linear", *betas)
    # Before `prediction_type`, a flag chose between the noise and the clean image.
    older = "epsilon" if options.take("predict_epsilon", True, False) else "sample"
    config = {
        "schedule": options.take("trained_betas", None, ...) or betas[kind].tolist(),
        "prediction": _PREDICTIONS[options.take("prediction_type", older, *_PREDICTIONS)],
        "variance": _VARIANCES[options.take("variance_type", "fixed_small", *_VARIANCES)],
        "clip": options.take("clip_sample", True, False),
        "spacing": options.take("timestep_spacing", *_SPACINGS),
    }
    options.finish()
    return config
