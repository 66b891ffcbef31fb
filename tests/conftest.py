import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_GCE_CHECK"] = "true"  # TensorFlow Datasets would look for a cloud's metadata.
# Nearly all of the time goes into tracing and compiling tiny models, not into running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Some proxies' settings ask for a wait of years, and httpcore2 2.19 overflows past 24 days.
if float(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"
gc.set_threshold(100_000, 20, 100)

import hypothesis
import keras
import pytest

import kerasgen

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slowest variations")


def pytest_collection_modifyitems(config, items):
    backend = keras.backend.backend()
    markers = {"torch": "once", "tensorflow": "tensorflow", "jax": "jax"}
    elsewhere = {marker for name, marker in markers.items() if name != backend}
    is_brief = backend != "torch" and not config.getoption("thorough")
    if is_brief and backend == "tensorflow":
        elsewhere.add("slow_on_tensorflow")

    def is_dropped(item):
        slow = is_brief and item.get_closest_marker("slow_to_compile")
        if slow and not any(item.name.endswith(f"[{case}]") for case in slow.args):
            return True
        return any(map(item.get_closest_marker, elsewhere))

    dropped = list(filter(is_dropped, items))
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["KERASGEN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    kerasgen.backend.keep_compiled_code(tmp_path_factory.mktemp("compiled"))


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("KERASGEN_TEST_DATA"):
        pytest.skip("KERASGEN_TEST_DATA does not name the folder of real data")
    return Path(os.environ["KERASGEN_TEST_DATA"])
