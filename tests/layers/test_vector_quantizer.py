import keras
import numpy as np
import pytest
import scipy.spatial
import tiny
import torch
from hypothesis import given, strategies
from keras import ops

from kerasgen.backend import to_numpy
from kerasgen.layers import (
    CodePerplexity,
    CodeUsage,
    FiniteScalarQuantizer,
    ResidualQuantizer,
    VectorQuantizer,
)
from kerasgen.layers.finite_scalar_quantizer import levels_for


def built(*args, features=4, **options):
    layer = VectorQuantizer(*args, **options)
    layer.build((None, features))
    layer.anchors.assign(np.random.normal(size=layer.anchors.shape))
    return layer


def vectors(*shape):
    return np.float32(np.random.normal(size=shape))


@pytest.mark.parametrize("num_codes", [5, 1300, 16384])
def test_lookup_finds_the_nearest_code(num_codes):
    layer, x = built(num_codes), vectors(3, 50, 4)
    _, expected = scipy.spatial.KDTree(layer.anchors.numpy()).query(x)
    np.testing.assert_array_equal(to_numpy(layer.encode(x)), expected)


def test_each_gradient_goes_where_the_paper_says():
    x = vectors(6, 4)

    def gradients(part, beta):
        np.random.seed(1)
        layer = built(3, beta, "gradient")

        def loss(x, offsets):
            with keras.StatelessScope([(layer.offsets, offsets)]):
                return ops.sum(getattr(layer.quantize(x), part))

        return *tiny.gradients(loss, [x, layer.offsets.numpy()]), layer

    to_input, to_codes, layer = gradients("vectors", 0.25)
    assert np.all(to_input == 1) and not to_codes.any()
    indices = to_numpy(layer.encode(x))
    pull = 2 * (x - layer.anchors.numpy()[indices]) / 4
    for beta in (0.25, 0.5):
        to_input, to_codes, _ = gradients("commitment_loss", beta)
        np.testing.assert_allclose(to_input, beta * pull, atol=1e-6)
        assert not to_codes.any()
        to_input, to_codes, _ = gradients("codebook_loss", beta)
        np.testing.assert_allclose(to_codes, -np.eye(3)[indices].T @ pull, atol=1e-6)
        assert not to_input.any()


def test_indices_and_updates_match_vector_quantize_pytorch():
    peer = pytest.importorskip("vector_quantize_pytorch")
    theirs = peer.VectorQuantize(4, 8, decay=0.9, commitment_weight=0.25, rotation_trick=False)
    ours = built(8, decay=0.9, revive=False)
    ours.counts.assign(np.ones(8))
    state = theirs._codebook
    state.cluster_size.fill_(1)
    for buffer in (state.embed, state.embed_avg):
        buffer.copy_(torch.tensor(ours.anchors.numpy()))
    for _ in range(5):
        x = vectors(2, 50, 4)
        _, indices, loss = theirs(torch.tensor(x))
        result = ours.quantize(x, training=True)
        np.testing.assert_array_equal(to_numpy(result.indices), indices)
        assert to_numpy(result.commitment_loss).mean() == pytest.approx(float(loss), rel=1e-4)
        np.testing.assert_allclose(to_numpy(ours.codebook), theirs.codebook, atol=1e-4)


@pytest.mark.parametrize("update", ["ema", "gradient"])
def test_it_learns_clusters_in_a_plain_model_and_logs_its_use(update, tmp_path):
    x = np.float32(20 + 10 * vectors(16, 4).repeat(16, axis=0) + 0.1 * vectors(256, 4))
    inputs, layer = (
        keras.Input((4,)),
        VectorQuantizer(16, update=update, decay=0.8, return_indices=True),
    )
    model = keras.Model(inputs, layer(keras.layers.Dense(4, kernel_initializer="identity")(inputs)))
    model.compile(
        keras.optimizers.SGD(1e-5), ["mse", None], metrics=[[], [CodeUsage(16), CodePerplexity(16)]]
    )
    logs = model.fit(x, [x, np.zeros(256)], batch_size=256, epochs=60, verbose=0).history
    usage, perplexity = (
        next(v for k, v in logs.items() if name in k) for name in ("usage", "perplexity")
    )
    # The inputs drift, so a code that shares a cluster may be idle at any one step.
    assert usage[0] < 0.5 and max(usage) == 1 and perplexity[-1] > 10
    model.save(tmp_path / "model.keras")
    np.testing.assert_equal(
        keras.saving.load_model(tmp_path / "model.keras").predict(x, verbose=0),
        model.predict(x, verbose=0),
    )


def test_a_revived_code_stays_near_its_new_place():
    layer, x = built(16), 50 + vectors(400, 4)
    layer(x, training=True)
    revived = to_numpy(layer.codebook).copy()
    assert np.abs(revived - 50).max() < 5
    layer(x, training=True)
    assert np.abs(to_numpy(layer.codebook) - revived).max() < 0.5


def test_a_frozen_codebook_does_not_move():
    layer = built(8)
    before = layer.get_weights()
    layer(vectors(20, 4))
    layer.trainable = False
    layer(vectors(20, 4), training=True)
    np.testing.assert_equal(layer.get_weights(), before)


def assert_same_gradient(ours, theirs, x):
    """Of the outputs, each with a weight of its own, and of the losses."""
    weights = vectors(*x.shape)

    def loss(x):
        result = ours.quantize(x)
        return ops.sum(result.vectors * ops.array(weights)) + ops.mean(result.commitment_loss)

    made, _, *losses = theirs(tensor := torch.tensor(x, requires_grad=True))
    ((made * torch.tensor(weights)).sum() + sum(each.sum() for each in losses)).backward()
    np.testing.assert_allclose(tiny.gradients(loss, [x])[0], tensor.grad, atol=1e-5)


@pytest.mark.slow_to_compile("levels0")
@pytest.mark.parametrize("levels", [(8, 5, 5, 3), (4,)])
def test_finite_scalars_match_vector_quantize_pytorch(levels):
    theirs = pytest.importorskip("vector_quantize_pytorch").FSQ(levels)
    ours, x = FiniteScalarQuantizer(levels, return_indices=True), 2 * vectors(2, 99, len(levels))
    (made, indices), expected = ours(x), theirs(torch.tensor(x))
    np.testing.assert_array_equal(to_numpy(indices), expected[1])
    for each in (made, ours.decode(indices)):
        np.testing.assert_allclose(to_numpy(each), expected[0], atol=1e-6)
    assert_same_gradient(ours, theirs, x)


@pytest.mark.slow_on_tensorflow
def test_residual_stages_match_vector_quantize_pytorch():
    options = {"decay": 0.9, "commitment_weight": 0.25, "rotation_trick": False}
    peer = pytest.importorskip("vector_quantize_pytorch")
    theirs = peer.ResidualVQ(dim=4, num_quantizers=3, codebook_size=8, **options)
    ours = ResidualQuantizer(8, 3, decay=0.9, revive=False)
    ours.build((None, 4))
    for stage, layer in zip(ours.stages, theirs.layers, strict=True):
        stage.anchors.assign(codes := vectors(8, 4))
        stage.counts.assign(np.ones(8))
        layer._codebook.cluster_size.fill_(1)
        for buffer in (layer._codebook.embed, layer._codebook.embed_avg):
            buffer.copy_(torch.tensor(codes))
    for x in vectors(3, 2, 50, 4):
        result, (made, indices, _) = ours.quantize(x, training=True), theirs(torch.tensor(x))
        np.testing.assert_array_equal(to_numpy(result.indices), indices)
        np.testing.assert_allclose(to_numpy(result.vectors), made, atol=1e-4)
    assert_same_gradient(ours, theirs, x)


@pytest.mark.once
@given(strategies.integers(2, 20), strategies.lists(strategies.integers(1, 3), max_size=3))
def test_every_finite_scalar_index_is_a_code_of_its_own_at_any_rank(bits, shape):
    layer = FiniteScalarQuantizer(levels_for(2**bits))
    indices = np.random.default_rng(bits).integers(2**bits, size=(2, *shape), dtype=np.int32)
    assert layer.num_codes == 2**bits
    digits = np.stack(np.unravel_index(indices, layer.levels, order="F"), axis=-1)
    expected = digits / (np.array(layer.levels) // 2) - 1
    np.testing.assert_allclose(to_numpy(layer.decode(indices)), expected, atol=1e-6)


@pytest.mark.once
@pytest.mark.parametrize("kind", [FiniteScalarQuantizer, ResidualQuantizer])
def test_the_other_quantisers_train_and_reload_in_a_plain_model(kind, tmp_path):
    x, inputs = vectors(8, 2, 3, 5, 3), keras.Input((2, 3, 5, 3))
    model = keras.Model(inputs, kind(return_indices=True)(keras.layers.Dense(3)(inputs)))
    model.compile("sgd", ["mse", None])
    model.fit(x, [x, np.zeros(8)], verbose=0)
    model.save(tmp_path / "model.keras")
    made = keras.saving.load_model(tmp_path / "model.keras").predict(x, verbose=0)
    np.testing.assert_equal(made, model.predict(x, verbose=0))
    assert made[1].shape[1:] == model.output_shape[1][1:]
