import numpy as np
import pytest
import scipy.linalg
import scipy.spatial
import tiny
from hypothesis import given
from hypothesis import strategies as st

from kerasgen import audio, data, images, metrics, zoo

pytestmark = pytest.mark.once


@given(st.integers(0, 99), st.integers(1, 6))
def test_set_distances_match_their_textbook_forms(seed, width):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(20, width)), random.normal(1, 2, (15, width))
    first, second = (np.atleast_2d(np.cov(x.T)) for x in (a, b))
    trace = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    assert metrics.frechet_distance(a, b) == pytest.approx(
        np.sum((a.mean(0) - b.mean(0)) ** 2) + trace
    )

    def kernel(xs, ys):
        return np.mean([(x @ y / width + 1) ** 3 for x in xs for y in ys if x is not y])

    xs, ys = list(a), list(b)
    assert metrics.kernel_distance(a, b) == pytest.approx(
        kernel(xs, xs) + kernel(ys, ys) - 2 * kernel(xs, ys)
    )


def test_nearest_distances_match_a_tree_search():
    a, b = np.random.default_rng(0).normal(size=(2, 1500, 3))
    assert metrics.nearest_distance(a, b) == pytest.approx(
        scipy.spatial.KDTree(b).query(a)[0].mean()
    )
    assert metrics.nearest_distance(a) == pytest.approx(
        scipy.spatial.KDTree(a).query(a, [2])[0].mean()
    )


def test_closed_forms():
    assert metrics.psnr(np.uint8([0, 255]), np.uint8([255, 0])) == 0
    assert metrics.psnr([0.0, 0.0], [25.5, -25.5]) == pytest.approx(20)
    assert metrics.codebook_usage([[0, 3], [3, 3]], 8) == 0.25
    wave = tiny.WAVES[0]
    assert metrics.mel_distance(wave, wave / 2, tiny.RECIPE) == pytest.approx(np.log(2), abs=1e-4)


def test_an_untrained_pixel_model_scores_eight_bits_and_its_own_samples_are_at_no_distance():
    model = tiny.CASES["pixelrnn"]()
    figures = metrics.evaluate(model, model.sample(8, seed=0))
    assert figures["bits per dimension"] == pytest.approx(8)
    assert figures["Fréchet distance (8 x 8 pixels)"] == pytest.approx(0, abs=1e-6)


def test_a_vqvae_that_decodes_everything_to_black_has_the_psnr_of_black():
    model = tiny.CASES["vqvae"]()
    for name, (_, average) in model.weight_pairs().items():
        average.assign(np.full(average.shape, -1 if name == "network-head/bias" else 0))
    figures = metrics.evaluate(model, (np.full_like(tiny.IMAGES, 51), tiny.LABELS))
    assert figures == pytest.approx(
        {"examples": 8, "PSNR": 20 * np.log10(5), "codebook usage": 1 / 8}
    )


def test_a_ddpm_reports_its_bound_and_scoring_leaves_its_class_names_alone():
    model, source = tiny.CASES["ddpm"](), data.from_arrays("images", tiny.IMAGES, list("abcabcab"))
    expected = model.bits_per_dim(*source.arrays(), steps=16).mean()
    figures = metrics.evaluate(model, source)
    assert figures["bits per dimension (estimated bound)"] == expected and not model.class_names


def test_a_generators_own_clips_are_at_no_distance_and_a_vocoder_is_scored_on_its_output():
    model = tiny.CASES["diffwave_labels"](num_classes=None)
    figures = metrics.evaluate(model, model.sample(4, seed=0))
    assert figures["Fréchet distance (coarse mel)"] == pytest.approx(0, abs=1e-6)
    model, wave = tiny.CASES["diffwave_fast"](), tiny.WAVES[0]
    error = np.abs(model.mel(model.vocode(model.mel(wave), seed=0)[: len(wave)]) - model.mel(wave))
    assert metrics.evaluate(model, [wave])["mel distance"] == pytest.approx(error.mean())


def test_only_the_examples_that_are_scored_are_decoded(monkeypatch):
    model, source = tiny.CASES["pixelcnn"](), data.from_arrays("images", tiny.IMAGES, tiny.LABELS)
    x, y = source.arrays()
    decoded = []
    monkeypatch.setattr(images, "conform", lambda image, _: decoded.append(image) or image)
    figures = metrics.evaluate(tiny.scramble(model, 0.1), source, count=1)
    assert len(decoded) == 1 and figures["nats"] == pytest.approx(-model.log_prob(x[:1], y[:1])[0])


def test_any_extractor_is_named_beside_its_figures():
    model, features = (
        tiny.CASES["pixelrnn"](),
        metrics.Features("mean", lambda x: x.mean(axis=(1, 2))),
    )
    figures = metrics.evaluate(model, tiny.IMAGES, features=features)
    assert figures["bits per dimension"] == pytest.approx(model.bits_per_dim(tiny.IMAGES).mean())
    pair = (x.mean(axis=(1, 2)) for x in (tiny.IMAGES, model.sample(8, seed=0)))
    assert figures["Fréchet distance (mean)"] == pytest.approx(metrics.frechet_distance(*pair))


def test_scores_name_their_split_and_training_data_is_scored_only_on_request(tmp_path):
    model = tiny.CASES["pixelrnn"]()
    np.savez(tmp_path / "a.npz", x_train=tiny.IMAGES[:1], x_val=tiny.IMAGES[:2])
    for options, expected in (({}, ("val", 2)), ({"split": "train"}, ("train", 1))):
        scores = metrics.evaluate(model, tmp_path / "a.npz", **options)
        assert (scores.split, scores["examples"]) == expected


def test_each_speech_figure_has_its_own_count():
    model = tiny.preset("diffwave_ljspeech")
    speech = audio.read(zoo.folder("diffwave_ljspeech") / "sample.flac", 22050)
    scores = metrics.evaluate(model, [speech, *[speech[9000:12969]] * 9])
    counts = [scores[f"{name} examples"] for name in ("mel distance", "PESQ", "STOI")]
    assert counts == [10, 1, 1] and scores["PESQ"] > 3.5
