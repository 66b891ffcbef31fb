import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import hypothesis
import keras
import pytest

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20)
hypothesis.settings.load_profile("quick")


def pytest_collection_modifyitems(config, items):
    if keras.backend.backend() != "tensorflow":
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("once")])
        items[:] = [item for item in items if not item.get_closest_marker("once")]


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("KERASGEN_TEST_DATA"):
        pytest.skip("KERASGEN_TEST_DATA does not name the folder of real data")
    return Path(os.environ["KERASGEN_TEST_DATA"])
