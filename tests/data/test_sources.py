import tracemalloc

import keras
import numpy as np
import pytest
import tiny

from kerasgen import data


def sorted_rows(x, y):
    return sorted(zip(y.tolist(), map(bytes, x), strict=True))


@pytest.mark.once
def test_array_files_keep_each_label_with_its_image(tmp_path):
    np.savez_compressed(
        tmp_path / "a.npz", x_train=tiny.IMAGES, y_train=tiny.LABELS, x_test=tiny.IMAGES[:2]
    )
    assert sorted_rows(*data.load(tmp_path / "a.npz", "images").arrays()) == sorted_rows(
        tiny.IMAGES, tiny.LABELS
    )
    assert len(data.load(tmp_path / "a.npz", "images", "test").arrays()[0]) == 2
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(ValueError, match="Save plain arrays"):
        data.array_file(tmp_path / "objects.npy")


@pytest.mark.once
def test_data_is_never_held_in_memory(tmp_path):
    np.save(tmp_path / "large.npy", np.full((10_000, 32, 32, 3), 128, np.uint8))
    model = tiny.CASES["pixelrnn"].func((32, 32, 3), width=3, num_layers=1)
    tracemalloc.start()
    x, y = model.examples_from(data.array_file(tmp_path / "large.npy"))
    tiny.batches(model, x, y)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


def test_augmentation_depends_on_the_step_alone():
    model, seen = tiny.CASES["pixelcnn"](), []
    for _ in range(2):
        layers = [keras.layers.RandomFlip("horizontal"), keras.layers.RandomBrightness(0.1)]
        options = {"augment": keras.Sequential(layers)}
        batches = tiny.batches(model, tiny.IMAGES, tiny.LABELS, augment=options["augment"])
        seen.append([batches[step][0] for step in (0, 1, 0)])
    np.testing.assert_array_equal(seen[0], seen[1])
    np.testing.assert_array_equal(seen[0][0], seen[0][2])
    assert not np.array_equal(seen[0][0], batches.batch_at(0)[0])
    model.compile()
    assert np.isfinite(tiny.train(model, augment=options["augment"])["loss"]).all()


@pytest.mark.once
def test_tensorflow_datasets_by_name_and_as_dicts(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    class Toy(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        features = (
            ("image", tfds.features.Image(shape=tiny.SHAPE), tiny.IMAGES),
            ("label", tfds.features.ClassLabel(names=["a", "b", "c"]), tiny.LABELS),
        )

        def _info(self):
            features = {"id": tfds.features.Text(), **{name: f for name, f, _ in self.features}}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for i in range(8):
                yield i, {"id": str(i), **{name: values[i] for name, _, values in self.features}}

    class Talk(Toy):
        feature = tfds.features.Audio(sample_rate=16000)
        features = (("speech", feature, np.int64(tiny.WAVES * 32768)),)

    options = {"data_dir": tmp_path, "try_gcs": False}
    options["download_and_prepare_kwargs"] = {
        "download_config": tfds.download.DownloadConfig(try_download_gcs=False, num_shards=4)
    }
    source = data.tfds("toy", shuffle_files=True, **options)
    assert source.class_names == ("a", "b", "c")
    with pytest.raises(ValueError, match="parts train, and not one for 'test'"):
        data.tfds("toy", "test", **options)
    assert len(data.tfds("toy", "train[:50%]", **options).arrays()[0]) == 4
    assert sorted_rows(*source.arrays()) == sorted_rows(tiny.IMAGES, tiny.LABELS)
    clips, _ = tiny.CASES["diffwave_fast"]().examples_from(data.tfds("talk", **options))
    assert [len(clip) for clip in clips] == [512] * 8 and 0.2 < np.abs(clips).max() < 0.6
    model = tiny.CASES["pixelcnn"]()
    model.compile()
    model.fit(tfds.load("toy", split="train", **options).batch(4), verbose=0, shuffle=False)
    assert model.step_count == 2
