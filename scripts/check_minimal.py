"""Load, generate and take a training step with each bundled preset. See check_minimal.sh."""

import importlib.util
import sys

import keras
import numpy as np
from gpu_check import BUNDLED, fit_step, generate, load

for absent in ("tensorflow", "PIL", "soundfile", "huggingface_hub", "librosa"):
    assert importlib.util.find_spec(absent) is None, f"{absent} is installed"
for name in sys.argv[1:] or BUNDLED:
    made = generate(load(name), 1)
    assert np.std(made) > 0 and fit_step(name, "float32", made), name
    print(keras.backend.backend(), name, "loads, generates and trains", flush=True)
