import copy
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tiny
import torch

import kerasgen
from kerasgen import DDPM, zoo

diffusers = pytest.importorskip("diffusers")
SOURCE = json.loads((zoo.folder("ddpm_cifar10") / "preset.json").read_text())["diffusers"]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        sample_size=(8, 12),
        in_channels=1,
        out_channels=1,
        block_out_channels=(8, 24),
        down_block_types=("AttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "AttnUpBlock2D"),
        layers_per_block=1,
        attention_head_dim=4,
        norm_num_groups=4,
    )
    scheduler = diffusers.DDPMScheduler(num_train_timesteps=200, beta_schedule="scaled_linear")
    folder = tmp_path_factory.mktemp("pipeline")
    diffusers.DDPMPipeline(unet, scheduler).save_pretrained(folder)
    return folder, unet.eval(), scheduler


@torch.no_grad()
def assert_matches(model, unet, scheduler):
    noise = np.float32(np.random.normal(size=(1, *model.image_shape)))
    x = torch.tensor(noise).permute(0, 3, 1, 2)
    for t in (0, 57.5, model.timesteps - 1):
        expected = unet(x, torch.tensor([t])).sample.permute(0, 2, 3, 1)
        np.testing.assert_allclose(model.predict_noise(noise, t), expected, atol=1e-4)
    ddim = diffusers.DDIMScheduler.from_config(scheduler.config)
    ddim.set_timesteps(10)
    for t in ddim.timesteps:
        x = ddim.step(unet(x, t).sample, t, x).prev_sample
    expected = ((x.permute(0, 2, 3, 1).clamp(-1, 1) + 1) * 127.5).round()
    np.testing.assert_allclose(
        model.sample(noise=noise, sampler="ddim", steps=10), expected, atol=1
    )


def test_a_small_pipeline_matches_diffusers(small):
    assert_matches(zoo.import_diffusers(small[0]), *small[1:])


def test_the_cifar10_preset_matches_diffusers():
    try:
        model = zoo.load("ddpm_cifar10")
    except ConnectionError as error:
        pytest.skip(str(error))
    folder = zoo.convert.diffusers.download(SOURCE["source"], SOURCE["revision"])
    unet = diffusers.UNet2DModel.from_pretrained(folder, low_cpu_mem_usage=False)
    assert_matches(model, unet, diffusers.DDPMScheduler.from_pretrained(folder))


def test_new_classes_leave_a_pretrained_network_as_it_was(small, tmp_path):
    model, x = zoo.import_diffusers(small[0]), np.ones((1, 8, 12, 1))
    zoo.save(model, tmp_path)
    labelled = DDPM.from_preset(tmp_path, num_classes=3)
    np.testing.assert_allclose(
        labelled.predict_noise(x, 5, 2), model.predict_noise(x, 5), atol=1e-5
    )


@pytest.mark.once
@pytest.mark.parametrize(
    ("file", "option", "value"),
    [
        ("unet/config.json", "act_fn", "mish"),
        ("unet/config.json", "num_class_embeds", 10),
        ("unet/config.json", "out_channels", 2),
        ("unet/config.json", "up_block_types", ["UpBlock2D", "UpBlock2D"]),
        ("unet/config.json", "novelty", True),
        ("scheduler/scheduler_config.json", "variance_type", "learned"),
        ("scheduler/scheduler_config.json", "thresholding", True),
    ],
)
def test_unhandled_options_are_refused_by_name(small, tmp_path, file, option, value):
    path = shutil.copytree(small[0], tmp_path / "copy") / file
    path.write_text(json.dumps({**json.loads(path.read_text()), option: value}))
    with pytest.raises(ValueError, match=f"{option}="):
        zoo.import_diffusers(tmp_path / "copy")


@pytest.mark.once
@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("extra.weight", np.zeros(1), "extra.weight"),
        ("conv_in.bias", None, "lack network-stem/bias"),
        ("conv_in.bias", np.zeros(9), r"network-stem/bias has shape \(9,\)"),
    ],
)
def test_extra_missing_and_misshapen_keys_are_refused(small, tmp_path, key, values, message):
    path = shutil.copytree(small[0], tmp_path / "copy") / "unet/diffusion_pytorch_model.safetensors"
    tensors = {**safetensors.numpy.load(path.read_bytes()), key: values}
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if v is not None}, path)
    with pytest.raises(ValueError, match=message):
        zoo.import_diffusers(tmp_path / "copy")


@pytest.mark.once
def test_pinned_hashes_are_checked(small):
    with pytest.raises(ValueError, match="SHA-256"):
        zoo.convert.diffusers.read(small[0], sha256=SOURCE["sha256"])


@pytest.mark.once
def test_importing_needs_no_torch_and_offline_is_a_clear_error(small, tmp_path):
    code = """
import sys
from kerasgen import zoo
print(zoo.import_diffusers(sys.argv[1]).image_shape, {"torch", "diffusers"} & set(sys.modules))
try:
    zoo.load("ddpm_cifar10")
except ConnectionError as error:
    print(error)
"""
    output = tiny.run_python(
        code, small[0], KERAS_BACKEND="jax", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)
    )
    assert "(8, 12, 1) set()" in output and "cannot be downloaded" in output


def edit(path, **changes):
    config = {**json.loads(path.read_text()), **changes}
    path.write_text(json.dumps({k: v for k, v in config.items() if v != "dropped"}))


@pytest.mark.once
@pytest.mark.parametrize(
    "options",
    [
        {"safe_serialization": False},
        {"variant": "fp16"},
        {"variant": "fp16", "safe_serialization": False},
    ],
)
def test_pickled_and_half_precision_weights_open_from_a_folder_or_the_hub(
    small, tmp_path, hub, options
):
    unet = copy.deepcopy(small[1]).half() if "variant" in options else small[1]
    diffusers.DDPMPipeline(unet, small[2]).save_pretrained(folder := tmp_path / "pipe", **options)
    edit(folder / "unet/config.json", decay=0.9999, optimization_step=9, use_ema_warmup=True)
    files = [path for path in folder.rglob("*") if path.is_file()]
    hub.commit("me/old", {str(path.relative_to(folder)): path.read_bytes() for path in files})
    for source in (folder, "me/old"):
        assert_matches(zoo.import_diffusers(source), unet.float(), small[2])


@pytest.mark.once
@pytest.mark.parametrize(
    "changes",
    [
        {"prediction_type": "sample"},
        {"predict_epsilon": False, "prediction_type": "dropped"},
        {"predict_epsilon": True, "prediction_type": "dropped"},
        {"beta_schedule": "sigmoid"},
        {"timestep_spacing": "linspace"},
    ],
)
@torch.no_grad()
def test_other_schedulers_take_the_steps_of_diffusers(small, tmp_path, monkeypatch, changes):
    folder = shutil.copytree(small[0], tmp_path / "copy")
    edit(folder / "scheduler/scheduler_config.json", **changes)
    if "predict_epsilon" in changes:
        changes = {"prediction_type": "epsilon" if changes["predict_epsilon"] else "sample"}
    scheduler = diffusers.DDPMScheduler.from_config(small[2].config, **changes)
    scheduler.set_timesteps(7)
    monkeypatch.setattr(kerasgen.noise, "normal", lambda *_: 0)
    monkeypatch.setattr(diffusers.schedulers.scheduling_ddpm, "randn_tensor", lambda *_, **__: 0)
    x = torch.randn(1, 1, 8, 12)
    made = zoo.import_diffusers(folder).sample(noise=x.permute(0, 2, 3, 1), sampler="ddpm", steps=7)
    for t in scheduler.timesteps:
        x = scheduler.step(small[1](x, t).sample, t, x).prev_sample
    np.testing.assert_allclose(made, (x.permute(0, 2, 3, 1).clamp(-1, 1) + 1) * 127.5, atol=1)


_HALVES = {
    "block_out_channels": (8, 16),
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
    "norm_num_groups": 4,
}


def as_bytes(x):
    return ((x.permute(0, 2, 3, 1).clamp(-1, 1) + 1) * 127.5).numpy()


@torch.no_grad()
def assert_codes_alike(model, theirs, picture):
    encoded = theirs.encode(torch.tensor(picture).permute(0, 3, 1, 2) / 127.5 - 1)
    expected = encoded.latents if "latents" in encoded else encoded.latent_dist.mean
    latents = model.encode(picture)
    np.testing.assert_allclose(latents, expected.permute(0, 2, 3, 1), atol=2e-3)
    np.testing.assert_allclose(model.decode(latents), as_bytes(theirs.decode(expected)[0]), atol=1)


@pytest.mark.once
@pytest.mark.parametrize("kind", ["AutoencoderKL", "VQModel"])
def test_an_autoencoder_matches_diffusers(kind, tmp_path):
    torch.manual_seed(0)
    theirs = getattr(diffusers, kind)(**_HALVES, layers_per_block=2).eval()
    theirs.save_pretrained(tmp_path)
    assert_codes_alike(zoo.import_diffusers(tmp_path), theirs, tiny.IMAGES[:2, :4])
    edit(tmp_path / "config.json", use_quant_conv=False)
    with pytest.raises(ValueError, match="use_quant_conv=False"):
        zoo.import_diffusers(tmp_path)


@pytest.mark.slow_to_compile
def test_sd_vae_matches_diffusers_and_a_latent_ddpm_pins_it(tmp_path):
    try:
        model = kerasgen.LatentDDPM("sd_vae", (16, 16, 3), widths=(8,), latent_range=(-9, 9))
    except ConnectionError as error:
        pytest.skip(str(error))
    pin = json.loads((zoo.folder("sd_vae") / "preset.json").read_text())["diffusers"]
    folder = zoo.convert.diffusers.download(pin["source"], pin["revision"])
    theirs = diffusers.AutoencoderKL.from_pretrained(folder, low_cpu_mem_usage=False)
    photo = kerasgen.images.read(zoo.folder("ddpm_cifar10") / "sample.png")[None, :32, :40]
    assert_codes_alike(model.autoencoder, theirs, photo)
    zoo.save(model, tmp_path, sample=False)
    config = json.loads((tmp_path / "preset.json").read_text())["config"]
    assert config["autoencoder"]["sha256"] in pin["sha256"].values()
    assert (tmp_path / "weights.npz").stat().st_size < 1e6
    np.testing.assert_array_equal(*(m.sample(seed=0) for m in (zoo.load(tmp_path), model)))
    edit(tmp_path / "preset.json", config={**config, "autoencoder": {"preset": "sd_vae"}})
    with pytest.raises(ValueError, match="needs the autoencoder 'sd_vae' with the hash"):
        zoo.load(tmp_path)


@pytest.mark.slow_to_compile
def test_a_latent_pipeline_matches_diffusers(small, tmp_path):
    torch.manual_seed(0)
    coder = diffusers.VQModel(**_HALVES, vq_embed_dim=1, num_vq_embeddings=8).eval()
    torch.nn.init.normal_(coder.quantize.embedding.weight, std=3)
    scheduler = diffusers.DDIMScheduler.from_config(small[2].config)
    unet = copy.deepcopy(small[1])
    unet.register_to_config(sample_size=8)
    (pipeline := diffusers.LDMPipeline(coder, unet, scheduler)).save_pretrained(tmp_path)
    options = {"num_inference_steps": 5, "output_type": "np"}
    expected = pipeline(2, torch.Generator().manual_seed(1), **options).images
    noise = torch.randn(2, 1, 8, 8, generator=torch.Generator().manual_seed(1)).permute(0, 2, 3, 1)
    made = zoo.import_diffusers(tmp_path).sample(noise=noise, sampler="ddim", steps=5)
    assert made.std() > 10
    np.testing.assert_allclose(made, 255 * expected, atol=1)
    edit(tmp_path / "model_index.json", bert=["transformers", "BertModel"])
    with pytest.raises(ValueError, match="pipeline's bert"):
        zoo.import_diffusers(tmp_path)
