"""Trains in forked children and kills each at a random moment, then lets the last one finish."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import tiny

import kerasgen

family, run, kills = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
options = {**tiny.CASES[family].keywords, "steps": 45, "batch_size": 4, "verbose": False}
chance, during_saves = random.Random(0), 0


def train(folder, **more):
    kerasgen.train(family, (tiny.IMAGES, tiny.LABELS), folder, **options, **more)


def start():
    if child := os.fork():
        return child
    train(run, save_seconds=0)
    os._exit(0)


def saving():
    return any((p / "checkpoint.keras").exists() for p in run.iterdir() if p.name[0] == ".")


def last_save():
    return (run / "checkpoint.keras").exists() and (run / "checkpoint.keras").stat().st_mtime_ns


train(run.with_name("unbroken"))
for kill in range(kills):
    before, child = last_save(), start()
    while kill % 4 and (last_save() == before or (kill % 2 and not saving())):
        assert os.waitpid(child, os.WNOHANG) == (0, 0), "it stopped before it was killed"
        time.sleep(0.001)
    time.sleep(chance.uniform(0, 0.002 if kill % 2 else 0.3))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    during_saves += run.exists() and saving()
train(run)
print(during_saves)
