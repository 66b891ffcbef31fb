import hashlib
import io
import os
import subprocess

import numpy as np
import peers
import pytest
import tiny
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from kerasgen import audio, noise, torch_file, zoo
from kerasgen.backend import to_numpy
from kerasgen.diffusion import process, samplers
from kerasgen.zoo.convert import published

RANDOM = np.random.default_rng(0)
NOISY, MEL = np.float32(RANDOM.normal(size=(1, 1024))), np.float32(RANDOM.random((1, 4, 80)))
STEPS = np.float32([[49], [0], [10.4518]])


def as_bytes(saved, zipped=True):
    torch.save(saved, buffer := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def imported(saved, folder, **config):
    (folder / "checkpoint").write_bytes(as_bytes(saved))
    return zoo.import_diffwave(folder / "checkpoint", **config)


def assert_same_output(ours, theirs):
    for t in STEPS:
        expected = theirs(torch.tensor(NOISY), torch.tensor(MEL).mT, torch.tensor(t)).detach()
        assert expected.std() > 0.01
        np.testing.assert_allclose(to_numpy(ours((NOISY, t, MEL))), expected[:, 0], atol=1e-4)


def philsyn_state(width=4, blocks=30):
    """Random weights under the keys that philsyn/DiffWave-Vocoder uses."""
    plain = {"residual_layer.fc_t1": (512, 128), "residual_layer.fc_t2": (512, 512)}
    plain["final_conv.2.conv"] = (1, width, 1)
    normed = {"init_conv.0.conv": (width, 1, 1), "final_conv.0.conv": (width, width, 1)}
    for block in (f"residual_layer.residual_blocks.{i}." for i in range(blocks)):
        plain[block + "fc_t"] = (width, 512)
        normed |= {block + f"upsample_conv2d.{i}": (1, 1, 3, 32) for i in (0, 1)}
        normed |= {block + name: (width, width, 1) for name in ("res_conv", "skip_conv")}
        normed[block + "dilated_conv_layer.conv"] = (2 * width, width, 3)
        normed[block + "mel_conv.conv"] = (2 * width, 80, 1)
    torch.manual_seed(0)
    state = {f"{n}.bias": 0.3 * torch.randn(s[0]) for n, s in (plain | normed).items()}
    state |= {f"{n}.weight": torch.randn(s) / s[1] ** 0.5 for n, s in plain.items()}
    for name, shape in normed.items():
        state[f"{name}.weight_v"] = torch.randn(shape)
        state[f"{name}.weight_g"] = 0.5 + torch.rand(shape[0], *[1] * (len(shape) - 1))
    return state


def philsyn_forward(state, blocks, x, mel, t):
    """That network from its description, in PyTorch's own layout. Its code is not on PyPI."""

    def layer(function, name, x, **options):
        weight = state.get(f"{name}.weight")
        if weight is None:
            weight = torch._weight_norm(state[f"{name}.weight_v"], state[f"{name}.weight_g"])
        return function(x, weight, state[f"{name}.bias"], **options)

    conv, dense = functional.conv1d, functional.linear
    angles = t[:, None] * 10 ** (-4 * torch.arange(64) / 63)
    step = torch.cat([angles.sin(), angles.cos()], 1)
    for name in ("fc_t1", "fc_t2"):
        step = functional.silu(layer(dense, f"residual_layer.{name}", step))
    x, skips = layer(conv, "init_conv.0.conv", x[:, None]).relu(), 0
    for i in range(blocks):
        block, local = f"residual_layer.residual_blocks.{i}.", mel[:, None]
        for name in (block + "upsample_conv2d.0", block + "upsample_conv2d.1"):
            local = layer(functional.conv_transpose2d, name, local, stride=(1, 16), padding=(1, 8))
            local = functional.leaky_relu(local, 0.4)
        x = x + layer(dense, block + "fc_t", step)[..., None]
        h = layer(
            conv, block + "dilated_conv_layer.conv", x, padding="same", dilation=2 ** (i % 10)
        )
        first, second = (h + layer(conv, block + "mel_conv.conv", local[:, 0])).chunk(2, 1)
        h = first.tanh() * second.sigmoid()
        x = (x + layer(conv, block + "res_conv", h)) * 0.5**0.5
        skips = skips + layer(conv, block + "skip_conv", h)
    return layer(
        conv, "final_conv.2.conv", layer(conv, "final_conv.0.conv", skips / blocks**0.5).relu()
    )


@pytest.mark.once
def test_lmnt_by_name_matches_its_package_and_downloads_once(hub, monkeypatch):
    theirs, saved = peers.lmnt_network()
    hub.files["/lmnt.pt"] = as_bytes(saved)
    monkeypatch.setattr(published, "LMNT_URL", f"{hub.url}/lmnt.pt")
    with pytest.raises(ValueError, match="does not match its hash"):
        zoo.load("diffwave_ljspeech_lmnt")
    monkeypatch.setattr(published, "LMNT_SHA256", hashlib.sha256(hub.files["/lmnt.pt"]).hexdigest())
    zoo.load("diffwave_ljspeech_lmnt")
    hub.files.clear()
    ours = zoo.load("diffwave_ljspeech_lmnt")
    assert ours.mel_recipe == audio.RECIPES["lmnt"]
    assert_same_output(ours, theirs)


@pytest.mark.once
def test_speechbrain_by_name_matches_its_package(hub, monkeypatch):
    network = peers.speechbrain_network()
    with pytest.raises(ValueError, match="The hub has no speechbrain"):
        zoo.load("diffwave_ljspeech_speechbrain")
    repository, content = "speechbrain/tts-diffwave-ljspeech", as_bytes(network.state_dict())
    pinned = hub.commit(repository, {"diffwave.ckpt": content})
    hub.commit(repository, {"diffwave.ckpt": b"A later upload"})
    monkeypatch.setattr(published, "SPEECHBRAIN_REVISION", pinned)
    with pytest.raises(ValueError, match="SHA-256"):
        zoo.load("diffwave_ljspeech_speechbrain")
    monkeypatch.setattr(published, "SPEECHBRAIN_SHA256", hashlib.sha256(content).hexdigest())
    ours = zoo.load("diffwave_ljspeech_speechbrain")
    assert ours.mel_recipe == audio.RECIPES["tacotron2"]
    assert_same_output(ours, lambda x, mel, t: network(x[:, None], t, mel))


@pytest.mark.once
def test_philsyn_by_name_matches_its_description(hub, monkeypatch):
    state = philsyn_state(64)
    assert (len(state), sum(x.numel() for x in state.values())) == (612, 2_637_305)
    monkeypatch.setattr(published, "PHILSYN_URL", f"{hub.url}/philsyn.pkl")
    with pytest.raises(ConnectionError, match=r"Cannot download.*_lmnt` and .*_speechbrain"):
        zoo.load("diffwave_ljspeech_philsyn")
    content = hub.files["/philsyn.pkl"] = as_bytes({"model_state_dict": state}, zipped=False)
    digest = subprocess.check_output(["git", "hash-object", "--stdin"], input=content)
    monkeypatch.setattr(published, "PHILSYN_GIT_HASH", digest.decode().strip())
    ours = zoo.load("diffwave_ljspeech_philsyn")
    assert_same_output(ours, lambda *inputs: philsyn_forward(state, 30, *inputs))


@pytest.mark.once
@pytest.mark.parametrize("source", ["speechbrain", "philsyn"])
def test_each_variant_gives_in_tiles_what_it_gives_whole(source, tmp_path):
    state = (
        philsyn_state(4, 11)
        if source == "philsyn"
        else peers.speechbrain_network(4, 11).state_dict()
    )
    model = imported(state, tmp_path, num_blocks=11)
    mel, key = (
        np.float32(RANDOM.normal(-5, 1, (37, 80))),
        noise.Key(0, torch.zeros(1, dtype=torch.int32)),
    )
    x, plan = noise.normal(key, 0, (37, 256)).reshape(1, -1), model.task.tiled_sampler(2)[1]
    for i in range(2):
        row, fresh = plan.at(i), noise.normal(key, 2 + i, (37, 256)).reshape(1, -1)
        estimate = process.estimate_clean("noise", model((x, row.t, mel[None])), x, row.level)
        x = model.network.constrain(samplers.advance(row, x, estimate, fresh))
    assert tiny.decibels(model.vocode(mel, 2, seed=0), to_numpy(x)[0].clip(-1, 1)) > 80


@pytest.mark.once
def test_a_missing_extra_or_misshapen_key_and_other_settings_are_refused_by_name(tmp_path):
    _, saved = peers.lmnt_network(channels=4, num_blocks=2)
    state, key = saved["model"], "residual_layers.1.dilated_conv.weight"
    for change, message in (
        ({"model": {k: v for k, v in state.items() if k != key}}, f"lacks {key}"),
        ({"model": {**state, "extra.weight": state[key]}}, "no place for .* extra.weight"),
        ({"model": {**state, key: state[key][:, :, :2]}}, rf"{key} has shape \(8, 4, 2\)"),
        ({"params": {**saved["params"], "sample_rate": 16000}}, "sample_rate"),
        ({"params": {**saved["params"], "noise_schedule": [0.1, 0.2]}}, "noise_schedule"),
        ({"model": {}}, "lacks the input layer"),
    ):
        with pytest.raises(ValueError, match=message):
            imported({**saved, **change}, tmp_path)


@pytest.mark.once
@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_is_never_run(tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trap.pt").write_bytes(as_bytes({"model": Trap()}, zipped))
    with pytest.raises(ValueError, match=r"asks to run \w+\.mkdir"):
        zoo.import_diffwave(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.once
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.booleans(), st.floats(0, 0.9))
def test_the_reader_gives_what_torch_saved_and_refuses_a_part_of_it(tmp_path, shape, zipped, share):
    whole, path = torch.randn(2, *shape), tmp_path / "file"
    state = {"view": whole[1].transpose(0, -1), "half": whole.half(), "count": torch.tensor(7)}
    path.write_bytes(content := as_bytes({"model": state, "betas": np.ones(3)}, zipped))
    np.testing.assert_equal(
        torch_file.read(path)["model"], {k: v.numpy() for k, v in state.items()}
    )
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="Cannot read"):
        torch_file.read(path)


@pytest.mark.once
@pytest.mark.parametrize("source", ["lmnt", "speechbrain", "philsyn"])
def test_the_cards_say_that_the_published_file_is_untried(source):
    assert "not yet been tried on the published file" in zoo.info(f"diffwave_ljspeech_{source}")
