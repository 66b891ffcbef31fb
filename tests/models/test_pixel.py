import itertools
from functools import partial

import keras
import numpy as np
import pytest
import scipy.special
import scipy.stats
import tiny
from hypothesis import given, strategies
from keras import ops

import kerasgen
from kerasgen import backend, zoo
from kerasgen.backend import to_numpy
from kerasgen.models.pixel_model.pixel_cache import CachedSampler, Canvas
from kerasgen.models.pixel_model.pixel_outputs import LogisticMixture

ARCHITECTURES = {
    "gated": kerasgen.PixelCNN,
    "residual": partial(kerasgen.PixelCNN, architecture="residual"),
    "row": kerasgen.PixelRNN,
    "diagonal": partial(kerasgen.PixelRNN, cell="diagonal"),
    "multiscale": kerasgen.MultiScalePixelRNN,
}
PRESETS = [name for name in zoo.presets() if name.startswith("pixel")]


def make(architecture, shape, **options):
    return tiny.scramble(
        ARCHITECTURES[architecture](shape, **{"width": 7, "num_layers": 2, **options})
    )


def jacobian(model, monkeypatch):
    """Whether output i depends on value j, with both in the order of drawing."""
    count = int(np.prod(model.image_shape))
    stacks = [getattr(model.network, part, model.network) for part in ("small", "large")]
    monkeypatch.setattr(type(stacks[0]), "encode", lambda _, values: values)  # Keep it continuous.
    x = np.float32(np.random.uniform(-1, 1, (count, *model.image_shape)))
    # Example i contributes only output i, so one gradient holds every row.
    picks = np.eye(count).reshape(*x.shape, 1) * np.random.normal(size=model.spec.output.size)
    (rows,) = tiny.gradients(
        lambda x: ops.sum(ops.multiply(model.network(x, None), np.float32(picks))), [x]
    )
    order = model.drawing_order()
    return (rows.reshape(count, count) != 0)[order][:, order]


@pytest.mark.once
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_value_sees_itself_or_a_later_one(architecture, channels, monkeypatch):
    sees = jacobian(make(architecture, (5, 6, channels), mixtures=2, width=24), monkeypatch)
    assert not np.triu(sees).any()
    assert sees[1:].any(axis=1).all()
    if channels == 3:
        green, blue = np.arange(1, len(sees), 3), np.arange(2, len(sees), 3)
        assert (
            sees[green, green - 1].all()
            and sees[blue, blue - 1].all()
            and sees[blue, blue - 2].all()
        )


@pytest.mark.parametrize("architecture", ["gated", "diagonal", "row"])
def test_only_the_row_lstm_has_a_blind_spot(architecture, monkeypatch):
    layers = 4 if architecture == "gated" else 1
    sees = jacobian(
        make(architecture, (4, 8, 1), levels=2, num_layers=layers, width=16), monkeypatch
    )
    assert np.array_equal(sees, np.tri(32, k=-1)) == (architecture != "row")
    assert not np.triu(sees).any()


@pytest.mark.once
@pytest.mark.parametrize("name", PRESETS)
def test_trained_weights_are_causal(name, monkeypatch):
    channels = 3 if "cifar" in name else 1
    sees = jacobian(zoo.load(name, image_shape=(6, 6, channels)), monkeypatch)
    assert sees.any() and not np.triu(sees).any()


@pytest.mark.once
@pytest.mark.parametrize("shape", [(2, 2, 1), (1, 2, 3)])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_all_tiny_images_sum_to_one_and_are_sampled_that_often(architecture, shape):
    model = make(architecture, shape, levels=2)
    every = np.uint8(list(itertools.product((0, 255), repeat=np.prod(shape))))
    probabilities = np.exp(model.log_prob(every.reshape(-1, *shape)), dtype=float)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    counts = (model.sample(1280, seed=0).reshape(1280, 1, -1) == every).all(axis=2).sum(axis=0)
    assert scipy.stats.chisquare(counts, probabilities / probabilities.sum() * 1280).pvalue > 1e-3


@pytest.mark.parametrize(
    ("architecture", "channels", "options"),
    [
        ("gated", 3, {"mixtures": 2}),
        ("gated", 1, {"levels": 300}),
        ("residual", 3, {"levels": 5, "categorical": True}),
        ("row", 3, {"levels": 5}),
        ("diagonal", 1, {"levels": 5}),
    ],
)
def test_cached_logits_equal_the_full_pass_along_a_trajectory(architecture, channels, options):
    model, labels = make(architecture, (5, 4, channels), num_classes=2, **options), np.int32([0, 1])
    shape, network = (2, *model.image_shape), model.network
    canvas = Canvas(
        np.float32(np.random.rand(*shape)), np.zeros(shape, np.int32), np.ones(shape, bool)
    )

    def both(canvas, labels):
        values, logits = CachedSampler(network, 1.0, keep_logits=True)(
            canvas, network.biases(labels, None)
        )
        return values, logits, model.spec.output.logits(network(values, labels))

    values, cached, full = map(to_numpy, backend.jit(both)(canvas, labels))
    assert values.std() > 0
    np.testing.assert_allclose(np.maximum(cached, -15), np.maximum(full, -15), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["gated", "multiscale"])
def test_the_textbook_loop_draws_the_same_images(architecture):
    model = make(architecture, (3, 4, 2), levels=4, num_layers=1)
    np.testing.assert_array_equal(model.sample(4, seed=0, cached=False), model.sample(4, seed=0))


@pytest.mark.once
@given(strategies.lists(strategies.floats(-3, 3), min_size=6, max_size=6))
def test_the_mixture_matches_scipys_logistic(outputs):
    means, weights, log_scales = np.split(np.float32(outputs), 3)
    edges = np.concatenate([[-np.inf], (np.arange(255) + 0.5) / 127.5 - 1, [np.inf]])
    cdf = scipy.stats.logistic.cdf(edges[:, None], means, np.exp(log_scales + np.array([-1, -4])))
    logits = LogisticMixture(256, 2).logits(ops.convert_to_tensor(np.float32(outputs)))
    np.testing.assert_allclose(
        np.exp(to_numpy(logits)), np.diff(cdf @ scipy.special.softmax(weights)), atol=1e-4
    )


@pytest.mark.parametrize("mixtures", [None, 2])
def test_black_and_white_batches_stay_finite_and_uniform_logits_cost_eight_bits(mixtures):
    model = kerasgen.PixelCNN((3, 3, 1), mixtures=mixtures, width=4, num_layers=1)
    flat = np.uint8([0, 255]).repeat(9).reshape(2, 3, 3)
    if not mixtures:
        np.testing.assert_allclose(model.bits_per_dim(flat), 8, rtol=1e-6)
        np.testing.assert_allclose(model.surprise(flat), np.full((2, 3, 3), 8), rtol=1e-6)
    model.compile(keras.optimizers.Adam(0.5))
    assert np.isfinite(model.fit(flat, batch_size=1, epochs=10, verbose=0).history["loss"]).all()
    assert all(np.isfinite(weights).all() for weights in model.get_weights())


def test_inpainting_upsampling_and_temperature():
    model = make("multiscale", tiny.SHAPE, levels=4, num_layers=1)
    images, mask = tiny.IMAGES[:4], np.tri(5, 6, dtype=bool)
    filled = model.inpaint(images, mask, seed=0)
    np.testing.assert_array_equal(filled[:, ~mask], images[:, ~mask])
    np.testing.assert_array_equal(model.inpaint(images * ~mask[..., None], mask, seed=0), filled)
    drawn = model.sample(4, seed=5)
    np.testing.assert_array_equal(model.upsample(drawn[:, ::2, ::2], seed=5), drawn)
    coldest = model.sample(4, temperature=0)
    assert (
        len(np.unique(coldest, axis=0)) == 1
        and model.log_prob(coldest)[0] > model.log_prob(drawn).max()
    )


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "nats"),
    [("pixelcnn_mnist", 80.7), ("pixelrnn_row_mnist", 81.2), ("pixelrnn_diagonal_mnist", 79.5)],
)
def test_mnist_presets_reach_their_likelihood(data, name, nats):
    grey = np.load(data / "mnist.npz")["x_test"][::10]
    binary = np.uint8(255) * (np.random.default_rng(0).integers(255, size=grey.shape) < grey)
    assert 75 < -zoo.load(name).log_prob(binary).mean() < nats + 1.5  # The subset's sampling error.


@pytest.mark.once
@pytest.mark.parametrize("architecture", ["gated", "multiscale"])
def test_inpainting_without_a_label_follows_the_posterior_of_the_class(architecture):
    model = make(architecture, (2, 2, 1), levels=2, num_classes=3)
    model.compile(keras.optimizers.Adam(0.01))
    shades = np.float32([0.1, 0.5, 0.9]).repeat(100)[:, None, None, None]
    images = 255 * (np.random.rand(300, 2, 2, 1) < shades)
    model.fit(images, np.arange(3).repeat(100), steps_per_epoch=60, verbose=0)
    every = np.uint8(list(itertools.product((0, 255), repeat=4))).reshape(-1, 2, 2, 1)
    by_class = np.exp([model.log_prob(every, label) for label in range(3)], dtype=float)
    joint = by_class.mean(axis=0).reshape(4, 4)  # Top row by bottom row.
    posterior = joint / joint.sum(axis=1, keepdims=True)
    by_class = by_class.reshape(3, 4, 4)
    careless = (by_class / by_class.sum(axis=2, keepdims=True)).mean(axis=0)
    top = np.abs(posterior - careless).sum(axis=1).argmax()
    filled = model.inpaint(every[[4 * top] * 2000], np.array([[0, 0], [1, 1]]), seed=0)
    counts = np.bincount(filled[:, 1, :, 0] // 255 @ [2, 1], minlength=4)
    right, wrong = (scipy.stats.chisquare(counts, 2000 * p[top]) for p in (posterior, careless))
    assert right.pvalue > 1e-3 > wrong.pvalue


@pytest.mark.once
def test_trousers_are_completed_as_trousers_with_or_without_pixels_after_the_hole():
    model = tiny.preset("vqvae_fashion_mnist")
    trousers = model.sample(16, labels="trouser", seed=0)
    for rows in (slice(12, None), slice(8, 20)):
        mask = np.zeros((28, 28), bool)
        mask[rows] = True
        unlabelled, labelled = (model.inpaint(trousers, mask, labels=x, seed=1) for x in (None, 1))
        assert (unlabelled == labelled).all(axis=(1, 2, 3)).mean() >= 0.75
