"""Train a DDPM on a real monthly series, and fill held-out gaps beside two plain methods.

    python scripts/score_imputation.py {elnino,co2} [--split validation] [--steps 1800]

The series are statsmodels': sea temperatures of 1950 to 2010, and Mauna Loa's CO2 of 1958 to 2001.
Of every ten stretches of 8 months, one is for testing and one for validation.
Training sees neither.
"""

import argparse

import numpy as np
from statsmodels.datasets import co2, elnino

import kerasgen
from kerasgen.callbacks import Budget

GAP, WINDOW, DRAWS = 8, 64, 100
SERIES = {
    "elnino": lambda: elnino.load().data.drop(columns="YEAR").to_numpy().ravel(),
    "co2": lambda: co2.load().data.resample("MS").mean().to_numpy().ravel(),
}


def seasonal_mean(series: np.ndarray) -> np.ndarray:
    """Each month's mean about a quadratic trend."""
    time, is_known = np.arange(len(series)), ~np.isnan(series)
    terms = np.column_stack([np.eye(12)[time % 12], time, time**2])
    return terms @ np.linalg.lstsq(terms[is_known], series[is_known])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", choices=SERIES)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--steps", type=int, default=1800)
    args = parser.parse_args()
    truth = SERIES[args.series]()
    time = np.arange(len(truth))
    gaps = {"test": time // GAP % 10 == 3, "validation": time // GAP % 10 == 8}
    seen = np.where(gaps["test"] | gaps["validation"], np.nan, truth)
    model = kerasgen.DDPM(signal_shape=(WINDOW, 1))
    model.compile()
    budget = Budget(0.002, args.steps)
    model.fit(seen, steps_per_epoch=100, epochs=10**6, callbacks=[budget], verbose=0)
    draws = model.inpaint(np.tile(seen, (DRAWS, 1)), seed=0)[..., 0]
    is_known, is_scored = ~np.isnan(seen), gaps[args.split] & ~np.isnan(truth)
    for name, guess in {
        "Linear interpolation": np.interp(time, time[is_known], seen[is_known]),
        "Seasonal mean": seasonal_mean(seen),
        "DDPM": draws.mean(axis=0),
    }.items():
        print(f"{name}: RMS error {np.sqrt(np.mean((guess - truth)[is_scored] ** 2)):.3f}")
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    covered = ((low <= truth) & (truth <= high))[is_scored]
    print(f"The 90% interval covers {covered.mean():.0%} of {is_scored.sum()} values")


if __name__ == "__main__":
    main()
