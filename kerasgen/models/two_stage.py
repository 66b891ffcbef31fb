"""Models in two stages: an autoencoder, and a second model that learns what it encodes to."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import optree
from keras import ops

from kerasgen import noise
from kerasgen.backend import Tensor, to_numpy
from kerasgen.data import datasets
from kerasgen.data.source import Source
from kerasgen.models.base import GenerativeModel, Stage
from kerasgen.models.conditions import IgnoredLabels
from kerasgen.models.feeding import Data

_NO_PRIOR, _FITTED, _OUTDATED = 0, 1, 2
_FILE_METHODS = ("save", "save_weights", "load_weights")


class TwoStageModel(GenerativeModel):
    """A family passes its second model to `adopt_prior`, and supplies the next three members."""

    training_condition = property(lambda self: IgnoredLabels())  # Only the prior uses labels.

    def encode(self, images: Any) -> np.ndarray:
        raise NotImplementedError

    def decoded(self, drawn: Tensor) -> Tensor:
        """From what the prior's `sampling_function` gives to results in unit scale."""
        raise NotImplementedError

    @property
    def training_moves_the_codes(self) -> bool:
        return True

    def adopt_prior(self, prior: GenerativeModel) -> None:
        self.prior, self.prior_state = prior, self.add_counter("prior_state")
        prior.trainable = False

    @property
    def has_prior(self) -> bool:
        """Whether the prior has been fitted to the present codes."""
        return int(self.prior_state.numpy()) == _FITTED

    can_sample = has_prior

    def require_prior(self) -> None:
        problem = {
            _NO_PRIOR: "This model has no prior yet",
            _OUTDATED: "The autoencoder has been trained since the prior was",
        }.get(int(self.prior_state.numpy()))
        if problem:
            raise ValueError(f"{problem}, so it cannot generate. Run `fit_prior(images, labels)`.")

    def sampling_function(self, **settings: Any) -> Callable[[noise.Key, Tensor], Tensor]:
        self.require_prior()
        draw = self.prior.sampling_function(**settings)
        return lambda key, labels: self.decoded(draw(key, labels))

    @property
    def usage(self) -> str:
        return super().usage if self.has_prior else "codes = model.encode(images)"

    def stages(self) -> list[Stage]:
        return [
            Stage("autoencoder", self, self.fit, lambda x: self.reconstruct(x[:16])),
            Stage("prior", self.prior, self.fit_prior, self.preview),
        ]

    def after_step(self) -> None:
        super().after_step()
        if self.training_moves_the_codes:
            state = self.prior_state.value
            self.prior_state.assign(ops.where(ops.equal(state, _FITTED), _OUTDATED, state))

    def adapt_to(self, x: Any, y: Any) -> tuple[Any, Any]:
        examples = super().adapt_to(x, y)
        self.prior.condition = self.condition
        return examples

    def fit_prior(
        self,
        x: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        validation_data: Any = None,
        optimizer: Any = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Encode the data once and fit the prior to the codes. `kwargs` are those of `fit`.

        The prior keeps its optimiser between calls, unless you pass one. Callbacks see the prior
        as their model, but saving it saves both stages. A dataset that comes with
        `steps_per_epoch` may be endless, and is encoded as it goes.
        """
        x, y = self.adapt_to(x, y)
        if kwargs.get("steps_per_epoch") and not datasets.is_array(x):
            data = Data(self._encoded_endlessly(x))
        else:
            data = self.for_prior(Data(x, y, sample_weight))
        if validation_data is not None:
            held_out = Data(*datasets.unpack_validation(validation_data))
            validation_data = self.for_prior(held_out, kwargs.get("validation_steps"))

        def mark_fitted(batch: int, logs: Any) -> None:  # At once, for checkpoints on the way.
            self.prior_state.assign(_FITTED)

        marker = keras.callbacks.LambdaCallback(on_train_batch_end=mark_fitted)
        kwargs["callbacks"] = [marker, *(kwargs.get("callbacks") or ())]
        with self._prior_in_training():
            if optimizer is not None or not self.prior.compiled:
                self.prior.compile(optimizer)
            return self.prior.fit(**data._asdict(), validation_data=validation_data, **kwargs)

    def encode_training_set(self, images: Any) -> np.ndarray:
        return self.encode(images)

    def for_prior(self, data: Data, most_batches: int | None = None) -> Data:
        x, y = self.examples_from(data.x) if isinstance(data.x, Source) else data[:2]
        if datasets.is_array(x):
            return Data(self.encode_training_set(x), y, data.sample_weight)
        if datasets.is_endless(x) and not most_batches:
            raise ValueError("The data has no end. Pass `steps_per_epoch` or `validation_steps`.")
        batches: Any = map(
            self._encoded_batch, itertools.islice(datasets.batches_of(x), most_batches)
        )
        joined: Any = optree.tree_map(lambda *parts: np.concatenate(parts), *batches)
        codes, given, *weights = joined
        if not self.num_classes:  # Zeros stood in for the labels.
            given = {**given, "label": None} if self.condition.has_arrays else None
        return Data(codes, given, *weights)

    def _encoded_endlessly(self, dataset: Any) -> Iterator[tuple[np.ndarray, ...]]:
        for _ in [1] if isinstance(dataset, Iterator) else itertools.count():
            yield from map(self._encoded_batch, datasets.batches_of(dataset))

    def _encoded_batch(self, batch: Any) -> tuple[np.ndarray, ...]:
        x, y, weights = datasets.unpack(batch, has_arrays := self.condition.has_arrays)
        labels = self.condition.for_training(y if self.num_classes or has_arrays else None, len(x))
        return self.encode(x), labels, *([] if weights is None else [to_numpy(weights)])

    # Keras knows of one model with one optimiser, so the rest tells it which parts are whose.

    @contextmanager
    def _prior_in_training(self) -> Iterator[None]:
        """A callback that saves the prior must not replace the model's file with half of it."""
        self.prior.trainable = True
        self.prior.__dict__.update({name: getattr(self, name) for name in _FILE_METHODS})
        try:
            yield
        finally:
            self.prior.trainable = False
            for name in _FILE_METHODS:
                del self.prior.__dict__[name]

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        priors = set(map(id, self.prior.metrics))
        return [metric for metric in super().metrics if id(metric) not in priors]

    def weight_pairs(self) -> dict[str, tuple[keras.Variable, keras.Variable]]:
        prior = {f"prior-{name}": pair for name, pair in self.prior.weight_pairs().items()}
        return {**super().weight_pairs(), **prior, "prior_state": (self.prior_state,) * 2}

    def get_compile_config(self) -> dict[str, Any] | None:
        configs = {"own": super().get_compile_config(), "prior": self.prior.get_compile_config()}
        return configs if any(configs.values()) else None

    def compile_from_config(self, config: dict[str, Any]) -> None:
        if config["own"]:
            super().compile_from_config(config["own"])
        if config["prior"]:
            with self._prior_in_training():
                self.prior.compile_from_config(config["prior"])
