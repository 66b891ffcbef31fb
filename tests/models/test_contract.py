"""The rules that every family follows."""

import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny

import kerasgen
from kerasgen import zoo

FIXTURES = Path(__file__).parent.parent / "fixtures"


# The exports run these on TensorFlow.
_VARIATIONS = dict.fromkeys(
    ("ddpm_fast", "ddpm_given", "ddpm_upsampling", "diffwave_base", "multiscale"),
    pytest.mark.slow_to_compile,
) | dict.fromkeys(("vqvae_fsq", "vqvae_residual"), pytest.mark.slow_to_compile)


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=_VARIATIONS.get(n, ())) for n in tiny.CASES]
)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def trained(name):
    keras.utils.set_random_seed(0)
    model = tiny.scramble(tiny.CASES[name](), 0.1)
    model.compile(keras.optimizers.Adam(0.01))
    model.first_logs = tiny.train(model, validation_data=tiny.examples(model))
    return model


@pytest.fixture
def model(trained):
    """Compiled once for all tests, and put back as it was after each."""
    variables = [*trained.variables, *trained.optimizer.variables]
    for stage in trained.stages()[1:]:
        variables += stage.trained.optimizer.variables
    before = values(variables)
    yield trained
    for variable, value in zip(variables, before, strict=True):
        variable.assign(value)


def values(variables):
    return [variable.numpy().copy() for variable in variables]


def test_every_family_has_a_case():
    cases = (*tiny.CASES.values(), tiny.AUTOENCODER, tiny.LATENT_DDPM)
    assert {case.func for case in cases} == set(kerasgen.families.FAMILIES.values())


@pytest.mark.once
@pytest.mark.parametrize(
    ("case", "argument", "value"),
    [
        ("ddpm", "guidance_scale", np.nan),
        ("ddpm", "timesteps", 0),
        ("diffwave_labels", "guidance_scale", "high"),
        ("diffwave_fast", "sampler_loss", -1),
        ("pixelcnn", "temperature", -1),
        ("pixelcnn", "mixtures", 1.5),
        ("pixelrnn", "width", 0),
        ("vqvae", "width", 0),
        ("vqvae", "prior_layers", 0),
        ("vqvae", "commitment", np.inf),
        ("vqvae", "temperature", np.nan),
    ],
)
def test_a_bad_number_is_refused_at_once_and_in_the_same_words(case, argument, value):
    with pytest.raises(ValueError, match=f"`{argument}` is {value!r}. Expected a"):
        tiny.CASES[case](**{argument: value})


def test_fit_logs_every_named_part_and_they_sum_to_the_loss(model):
    for prefix in ("", "val_"):
        parts = [model.first_logs[prefix + part.name][0] for part in model.loss_parts]
        assert model.first_logs[prefix + "loss"][0] == pytest.approx(sum(parts), rel=1e-4)


def test_evaluation_repeats_changes_nothing_and_honours_sample_weights(model):
    def loss(weight):
        options = {"sample_weight": np.full(8, weight), "verbose": 0, "return_dict": True}
        return model.evaluate(*tiny.examples(model), batch_size=4, **options)["loss"]

    before = values(model.weights)
    assert loss(1) == loss(1) == pytest.approx(loss(2) / 2)
    np.testing.assert_equal(values(model.weights), before)


def test_a_sample_depends_on_the_seed_and_its_number_alone(model):
    many = tiny.generate(model, model.batch_sizes[-1] + 3 if "vocode" not in model.verbs else 4)
    tiny.assert_same_samples(model, tiny.generate(model, 3), many[:3])
    assert len(np.unique(many, axis=0)) == len(many)
    assert not np.array_equal(tiny.generate(model, seed=1), many[:3])
    assert not np.array_equal(tiny.generate(model, seed=None), tiny.generate(model, seed=None))


def test_generation_reads_the_averaged_weights(model):
    samples = tiny.generate(model)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() * 0.5)
    np.testing.assert_array_equal(tiny.generate(model), samples)
    model.reset_average()
    assert not np.array_equal(tiny.generate(model), samples)


def test_non_finite_output_raises(model):
    pairs = model.weight_pairs()
    _, average = [*pairs.values(), *(pairs[x] for x in pairs if x.endswith("head/bias"))][-1]
    average.assign(average.numpy() * np.nan)
    with pytest.raises(FloatingPointError):
        tiny.generate(model)


@pytest.mark.slow_to_compile("ddpm", "vqvae")
def test_one_file_restores_sampling_and_training(model, tmp_path):
    model.save(tmp_path / "model.keras")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_equal(values(loaded.optimizer.variables), values(model.optimizer.variables))
    np.testing.assert_array_equal(tiny.generate(loaded), tiny.generate(model))
    for each in (model, loaded):
        tiny.train(each)
    for ours, theirs in zip(values(model.weights), values(loaded.weights), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_checkpoints_and_presets_load_without_a_dummy_call(model, name, tmp_path):
    path = tmp_path / "checkpoint.weights.h5"
    tiny.train(model, callbacks=[keras.callbacks.ModelCheckpoint(path, save_weights_only=True)])
    fresh = tiny.CASES[name]()
    fresh.load_weights(path)
    np.testing.assert_equal(values(fresh.averages), values(model.averages))
    zoo.save(model, tmp_path / "preset", sample=False)
    loaded = type(model).from_preset(tmp_path / "preset")
    np.testing.assert_equal(zoo.weights.weights_of(loaded), zoo.weights.weights_of(model))
    np.testing.assert_equal(values(loaded.network.weights), values(model.averages))


@pytest.mark.slow_to_compile("ddpm", "pixelcnn")
@pytest.mark.parametrize("case", tiny.CASES)
def test_mixed_precision_trains_with_the_default_optimiser(case):
    model = tiny.CASES[case](dtype="mixed_bfloat16")
    before = values(model.trainable_weights)
    model.compile()
    assert np.isfinite(tiny.train(model)["loss"]).all()
    assert any((a != b).any() for a, b in zip(values(model.trainable_weights), before, strict=True))
    assert tiny.generate(model).std() > 0


@pytest.mark.slow_to_compile(
    "diffwave_fast", "ddpm", "ddpm_fast_2", "ddpm_signals", "pixelrnn", "vqvae"
)
@pytest.mark.parametrize("name", tiny.STORED)
def test_stored_files_give_the_same_samples_on_this_backend(name):
    stored = keras.saving.load_model(FIXTURES / f"{name}.keras")
    with np.load(FIXTURES / "expected.npz") as expected:
        tiny.assert_same_samples(stored, tiny.generate(stored, 16), expected[name])
        preset = zoo.load(FIXTURES / name)
    np.testing.assert_equal(zoo.weights.weights_of(preset), zoo.weights.weights_of(stored))
    assert int(stored.optimizer.iterations.numpy()) == 3


@pytest.mark.parametrize(
    "name",
    [n for n, case in tiny.CASES.items() if case.func is not kerasgen.DiffWave and "_" not in n],
)
def test_images_of_another_range_or_shape_are_refused_before_the_first_step(name):
    model = tiny.CASES[name]()
    model.compile()
    labels = tiny.examples(model)[1:]
    for wrong in (tiny.IMAGES / 255, tiny.IMAGES / 127.5 - 1, tiny.IMAGES * 257.0):
        for data in ((wrong, *labels), (iter([(wrong, *labels)]),)):
            with pytest.raises(ValueError, match="value_range"):
                model.fit(*data)
    with pytest.raises(ValueError, match=r"channels last: \(n, 5, 6, 3\)"):
        model.fit(tiny.IMAGES.transpose(0, 3, 1, 2), *labels)
    assert int(model.trained_steps.numpy()) == 0


@pytest.mark.tensorflow
def test_no_variable_is_int32_which_tensorflow_would_keep_off_a_gpu(model):
    assert not [
        v.path for v in (*model.variables, *model.optimizer.variables) if v.dtype == "int32"
    ]
