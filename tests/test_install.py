"""What must hold with little installed, and on a device other than the CPU."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tiny
import torch

SCRIPTS = Path(__file__).parent.parent / "scripts"
FIXTURES = Path(__file__).parent / "fixtures"
MINIMAL = """
import runpy, sys
if sys.argv.pop(1) == "torch":
    sys.modules["jax"] = None
for name in ("tensorflow", "PIL", "soundfile", "soxr", "huggingface_hub", "librosa",
             "matplotlib", "safetensors", "click", "sklearn", "pandas"):
    sys.modules[name] = None
sys.path.append(scripts := sys.argv.pop(1))
runpy.run_path(scripts + "/check_minimal.py")
# PyTorch cannot be hidden like the rest, since SciPy trips over that.
assert sys.modules.get("jax") is None or "torch" not in sys.modules
"""


@pytest.mark.skipif(keras.backend.backend() == "tensorflow", reason="it is hidden here")
def test_presets_need_only_keras_numpy_and_one_backend():
    backend = keras.backend.backend()
    presets = {"torch": [], "jax": ["diffwave_digits"]}[backend]  # On PyTorch, all of them.
    lines = tiny.run_python(MINIMAL, backend, SCRIPTS, *presets).splitlines()
    assert len(lines) == len(presets or list(SCRIPTS.parent.glob("zoo/*/weights.npz")))


@pytest.mark.once
@pytest.mark.parametrize("name", tiny.CASES)
def test_generation_leaves_the_device_only_with_its_result(name):
    """A GPU's tensor cannot meet a NumPy array, and each copy to the host stalls the device."""
    model, copied = tiny.CASES[name](), []
    if name.startswith("vqvae"):
        model.prior_state.assign(1)
    if model.condition.has_arrays:
        model = keras.saving.load_model(FIXTURES / f"{name}.keras")  # Its ranges are measured.
    mel = tiny.RECIPE(tiny.WAVES[0])[:8]

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            if function.__name__ in ("__array__", "numpy") and args[0].numel() > 1:
                copied.append(args[0].shape)
            if args and isinstance(args[0], torch.Tensor):
                assert not any(isinstance(arg, np.ndarray) and arg.ndim for arg in args), function
            return function(*args, **(kwargs or {}))

    with Watch():
        made = model.vocode(mel, seed=0) if "vocode" in model.verbs else tiny.generate(model, 4)
    assert all(
        len(shape) == 2 if "vocode" in model.verbs else shape == made.shape for shape in copied
    ), copied
    assert 1 <= len(copied) <= (8 if "vocode" in model.verbs else 1)
