"""What a vocoder exports, and the sounds on which that is checked."""

from functools import partial
from typing import Any

import numpy as np

from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import Tensor
from kerasgen.export.endpoints import (
    MAIN,
    ONNX,
    SAVED_MODEL,
    SEED,
    Call,
    Endpoint,
    Input,
    of_results,
)
from kerasgen.models.diffwave import graphs
from kerasgen.models.diffwave.stream_step import StreamStep

_TRIAL_FRAMES = 24


class Streaming(Endpoint):
    """A `StreamStep`. Its trial is a batch of whole mels, which it takes chunk by chunk."""

    def outputs(self, *tensors: Tensor) -> dict[str, Tensor]:
        return self.graph(*tensors)

    def result(self, call: Call, trial: dict[str, np.ndarray]) -> np.ndarray:
        size: Any = self.inputs["mel"].shape[0]

        def streamed(mel: np.ndarray) -> np.ndarray:
            made: Any = {"next_state": trial["state"], "done": False}
            pieces = []
            while not made["done"]:
                chunk, mel = mel[:size], mel[size:]
                frames, state = np.array(len(chunk), np.int32), made["next_state"]
                padded = np.pad(chunk, ((0, size - frames), (0, 0)))
                made = call(mel=padded, frames=frames, seed=trial["seed"], state=state)
                pieces.append(np.asarray(made["audio"])[: made["samples"]])
            return np.concatenate(pieces)

        return np.stack([streamed(mel) for mel in trial["mel"]])


def endpoints(vocoder: Any, settings: dict[str, Any]) -> dict[str, Endpoint]:
    recipe, space, step = vocoder.recipe, vocoder.space, StreamStep(vocoder, settings)

    def vocode(mels: np.ndarray, seed: np.ndarray) -> np.ndarray:
        return vocoder.vocode(mels, seed=int(seed), **settings)

    def stream(mels: np.ndarray, frames: Any, seed: np.ndarray, state: Any) -> np.ndarray:
        streams = (vocoder.stream([mel], seed=int(seed), **settings) for mel in mels)
        return np.stack([np.concatenate(list(pieces)) for pieces in streams])

    mels = Input((None, None, recipe.bands), "float32", lambda: vocoder.mel(_vowels(recipe)))
    whole = of_results(
        space, {"mel": mels, "seed": SEED}, partial(graphs.vocoded, vocoder, settings), vocode
    )
    chunk = {
        "mel": mels._replace(shape=(step.chunk_frames, recipe.bands)),
        "frames": Input((), "int32", lambda: 0, step.chunk_frames + 1),
        "seed": SEED,
        "state": Input(step.first_state.shape, "float32", lambda: 0 * step.first_state),
    }
    waves = {"audio": Input((None, None), "float32", partial(_vowels, recipe))}
    analysis = Endpoint(waves, "mel", partial(graphs.mel, recipe), vocoder.mel)
    return {
        MAIN: whole.only_in(SAVED_MODEL, ONNX),
        "mel": analysis.only_in(SAVED_MODEL, ONNX),
        "stream": Streaming(chunk, "audio", step, stream, space.agree),
    }


def _vowels(recipe: MelRecipe) -> np.ndarray:
    """On noise, a warm start would grow rounding errors into other phases."""
    time = np.arange(_TRIAL_FRAMES * recipe.hop) / recipe.sample_rate
    phases = 2 * np.pi * np.outer([180, 210, 240, 270, 300], time)
    voiced = sum(np.sin(k * phases) / k**2 for k in range(1, 9))
    return 0.2 * voiced + np.random.default_rng(0).normal(0, 1e-3, phases.shape)
