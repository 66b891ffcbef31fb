"""A DDPM that is given a vector or an array."""

import numpy as np
import pytest
import tiny

import kerasgen
from kerasgen import data, images, metrics, zoo
from kerasgen.callbacks import Budget

once = pytest.mark.once
SMALL = {"widths": (8,), "timesteps": 50}


@pytest.mark.parametrize("shape", [(1,), (2, 1)], ids=["vector", "array"])
@pytest.mark.jax
@pytest.mark.slow_to_compile("array")
def test_samples_follow_a_known_conditional_law_in_far_apart_units(shape):
    random, centre, spread = np.random.default_rng(0), np.array([280, 0]), np.array([8, 0.004])
    shift = random.uniform(-2, 2, (4096, 1, 1))
    x = centre + spread * (shift + random.normal(size=(4096, 16, 2)))
    given = 1000 + 25 * shift.reshape(-1, *[1] * len(shape)) + np.zeros(shape)
    model = kerasgen.DDPM(
        signal_shape=(16, 2), condition_shape=shape, widths=(16,), middle_attention=False, dropout=0
    )
    model.compile()
    model.fit(x, condition=given, epochs=99, callbacks=[Budget(0.005, 2000)], verbose=0)
    made = (model.sample(256, condition=np.full(shape, 1025), seed=0) - centre) / spread
    np.testing.assert_allclose(made.mean(axis=(0, 1)), 1, atol=0.2)
    np.testing.assert_allclose(made.std(axis=(0, 1)), 1, atol=0.2)


@once
def test_guidance_moves_between_no_condition_and_the_condition():
    model = tiny.scramble(tiny.CASES["ddpm_given"](condition_range=(0, 255)), 0.1)
    first, second = tiny.conditions(model)[:2]

    def made(condition, scale):
        return model.sample(condition=condition, guidance_scale=scale, steps=2, seed=0)

    np.testing.assert_array_equal(made(first, 0), made(second, 0))
    assert (made(first, 1) != made(second, 1)).any() and (made(first, 1) != made(first, 3)).any()


@once
def test_a_dataset_of_dicts_trains_as_arrays_do():
    import torch

    models = [tiny.CASES["ddpm_given"]() for _ in range(2)]
    models[1].set_weights(models[0].get_weights())
    given = tiny.conditions(models[0])
    batch = {"image": tiny.IMAGES, "label": tiny.LABELS, "condition": given}
    for model in models:
        model.compile()
    models[0].fit(tiny.IMAGES, tiny.LABELS, condition=given, batch_size=8, shuffle=False)
    models[1].fit(torch.utils.data.DataLoader([batch], batch_size=None))
    assert models[0].condition_range == models[1].condition_range
    for ours, theirs in zip(*(model.get_weights() for model in models), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@once
def test_a_missing_spare_or_misshapen_condition_is_refused():
    model, plain = tiny.CASES["ddpm_given"](condition_range=(0, 255)), tiny.CASES["ddpm"]()
    given, examples = tiny.conditions(model), (tiny.IMAGES, tiny.LABELS)
    misnamed = {"image": tiny.IMAGES, "label": tiny.LABELS, "hint": given}
    for each in (model, plain):
        each.compile()
    for call, cause in [
        (lambda: model.fit(*examples), "needs a `condition`"),
        (lambda: model.fit(iter([misnamed])), "needs a 'condition'"),
        (lambda: model.fit(*examples, condition=given[:5]), "5 conditions for 8"),
        (lambda: metrics.evaluate(model, examples, 2, given=given[:5]), "but 5 conditions"),
        (lambda: model.sample(2), "needs a `condition`"),
        (lambda: model.sample(condition=given[..., 0]), "channels last"),
        (lambda: model.sample(condition=given * 100), "condition_range"),
        (lambda: plain.fit(*examples, condition=given), "condition_shape"),
        (lambda: plain.sample(condition=given), "condition_shape"),
        (lambda: kerasgen.DDPM(tiny.SHAPE, condition_shape=(9, 9, 1)), "no finer"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.fixture
def pairs(tmp_path):
    for i in range(6):
        images.write(tmp_path / f"targets/{i}.png", np.full((8, 8, 3), 40 * i, np.uint8))
        images.write(tmp_path / f"inputs/{i}.bmp", np.full((4, 4, 1), 255 - 40 * i, np.uint8))
    return tmp_path / "targets", tmp_path / "inputs"


@once
def test_folders_are_paired_by_name(pairs, tmp_path):
    targets, inputs = pairs
    model = kerasgen.train("ddpm", targets, tmp_path / "run", given=inputs, steps=1, **SMALL)
    assert zoo.load(tmp_path / "run").condition_shape == (4, 4, 1)
    x, y = model.examples_from(data.image_folder(targets, given=inputs))
    np.testing.assert_array_equal(x[:, 0, 0, 0], 255 - y["condition"][:, 0, 0, 0])
    assert metrics.evaluate(model, targets, given=inputs)["examples"] == 6


@pytest.mark.parametrize("lost", ["targets/2.png", "inputs/2.bmp"])
@once
def test_an_unpaired_file_is_named(pairs, tmp_path, lost):
    (tmp_path / lost).unlink()
    with pytest.raises(ValueError, match=r"2\.\w+ has no partner"):
        data.image_folder(pairs[0], given=pairs[1])


@once
def test_an_npz_keeps_each_condition_with_its_example(tmp_path):
    np.savez(tmp_path / "data.npz", x=tiny.FIELDS, condition=tiny.FIELDS[:, 0, 0])
    model = kerasgen.train("ddpm", tmp_path / "data.npz", tmp_path / "run", steps=1, **SMALL)
    x, y = model.examples_from(data.array_file(tmp_path / "data.npz"))
    np.testing.assert_array_equal(x[:, 0, 0], y["condition"])
    assert model.sample(condition=y["condition"][:3], steps=2).shape == (3, *tiny.SHAPE)
