"""Fit the default solver of `ddpm_cifar10`, and store it in the preset.

    python scripts/fit_solver.py

It imitates 50 steps of DPM-Solver++ on noise of seed 1. The steps to visit were chosen by the
95th percentile of the error on those same paths. `sampler_error.py` scores it on other noise.
"""

import json

import numpy as np

from kerasgen import noise, zoo
from kerasgen.backend import to_numpy
from kerasgen.diffusion import fitted_solver
from kerasgen.models.denoiser import Given

COUNT, BATCH_SIZE = 160, 16
STEPS = (859, 719, 599, 479, 359, 219, 99)

model = zoo.load("ddpm_cifar10")
teacher = model.sampling("dpm++", 50)
keys = [
    noise.Key(np.int32(1), rows)
    for rows in np.arange(COUNT, dtype=np.int32).reshape(-1, BATCH_SIZE)
]
paths = np.concatenate([[to_numpy(x) for x in teacher.states(Given(key, None))] for key in keys], 1)
targets = [*(paths[list(teacher.plan.t).index(t)] for t in STEPS), paths[-1]]
solver = fitted_solver.fit(paths[0], STEPS, targets, model.predict_noise)
path = zoo.folder("ddpm_cifar10") / "preset.json"
manifest = json.loads(path.read_text())
manifest["config"]["solver"] = solver.get_config()
path.write_text(json.dumps(manifest, indent=2) + "\n")
