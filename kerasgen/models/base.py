"""What every family shares: the training step, weight averaging and compiled generation."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from kerasgen import backend, noise, optimizers
from kerasgen.backend import Tensor, replicas
from kerasgen.backend.kernels import blend
from kerasgen.batches import StepBatches
from kerasgen.data import datasets
from kerasgen.data.datasets import is_array, unpack, unpack_validation
from kerasgen.files import PathLike, atomic
from kerasgen.layers.module import named_weights
from kerasgen.source import Source

_AVERAGE_DECAY = 0.999
_COMPILED_FUNCTIONS_KEPT = 32
_VALIDATION_STEP = -1  # Validation always sees the same noise, so that epochs can be compared.


class Batch(NamedTuple):
    """Marks a model's input as training data, for the objective instead of the forward pass."""

    data: Tensor
    labels: Tensor


class GenerativeModel(keras.Model):
    """The base of every family.

    A family builds its network in `__init__`, passes it to `adopt`, and supplies `forward_pass`,
    `objective`, `check_batch` and `array_arguments`. Training changes `network`; generation
    reads a moving average of its weights.

    Args:
        seed: Fixes the noise and the order of the data in training.
        origin: The "license" and the "credit" of weights that these derive from, for the card.
    """

    # XLA fuses the many small operations of most families. Large convolutions run faster without.
    prefers_xla = True
    trains_with_xla = True  # Where `prefers_xla` is for generation alone.
    # The names of the arguments that tune generation, and that an export fixes.
    settings: tuple[str, ...] = ()

    other_arguments: tuple[str, ...] = ()  # Those that the constructor takes among `**kwargs`.

    def __init__(self, seed: int = 0, origin: dict[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.origin = dict(origin or {})
        self.seed = int(noise.resolve_seed(seed))
        self._functions = _FunctionCache()

    @contextmanager
    def policy_scope(self) -> Iterator[None]:
        """Give layers that are made in this block the model's precision, as on loading."""
        outer = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.dtype_policy)
        try:
            yield
        finally:
            keras.config.set_dtype_policy(outer)

    def adopt(self, network: keras.Layer, loss_names: tuple[str, ...]) -> None:
        """Finish construction with a built `network` and the names of the objective's parts."""
        self.network = network
        # "int" is int64 on TensorFlow, which keeps int32 variables where a GPU's XLA cannot reach.
        self.trained_steps = self.add_weight(
            (), "zeros", "int", trainable=False, aggregation="only_first_replica", name="steps"
        )
        self.averages = [
            self.add_weight(
                weight.shape,
                lambda *_, weight=weight, **__: ops.copy(ops.stop_gradient(weight.value)),
                weight.dtype,
                trainable=False,
                autocast=False,
                aggregation="only_first_replica",
                name=f"average_{i}",
            )
            for i, weight in enumerate(network.weights)
        ]
        self.loss_parts = [keras.metrics.Mean(name=name) for name in loss_names]
        self.built = True

    # What a family supplies.

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        """What `model(x)` and `predict` return."""
        raise NotImplementedError

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        """The named parts of the loss, each `(batch,)` in float32."""
        raise NotImplementedError

    def check_batch(self, data: Any, labels: Any) -> None:
        """Raise if a dataset's batch plainly does not suit this model."""
        raise NotImplementedError

    def array_arguments(
        self, x: Any, y: Any, sample_weight: Any, options: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        """The arguments for Keras's `fit` or `evaluate`, from checked arrays and other options."""
        raise NotImplementedError

    def examples_from(self, source: Source) -> tuple[Any, Any]:
        """The `x` and `y` for this model, from what `kerasgen.data` gives."""
        raise NotImplementedError

    def measure(self, batches: Iterable[Any]) -> None:
        """Take from the training data whatever the model has left open."""

    # Training.

    def compile(self, optimizer: Any = None, **kwargs: Any) -> None:
        """Prepare for `fit`. The loss is built in, and the optimiser is `Muon` unless given."""
        if kwargs.get("loss") is not None or kwargs.get("metrics"):
            raise ValueError(
                f"{type(self).__name__} has its own loss and metrics. Drop `loss` and `metrics`."
            )
        with replicas.scope_of(self):
            # TensorFlow's XLA cannot compile a step in which devices wait for each other.
            xla = self.prefers_xla and self.trains_with_xla and replicas.count() == 1
            kwargs.setdefault("jit_compile", backend.fit_jit_compile(xla))
            if kwargs.get("run_eagerly"):
                kwargs["jit_compile"] = False
            if optimizer is None:
                optimizer = optimizers.Muon(global_clipnorm=1.0)
            super().compile(optimizer=optimizer, **kwargs)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        # Under a TensorFlow strategy, Keras would build from a batch, which fails across workers.
        with replicas.scope_of(self):
            if replicas.summed_copies() == 1:
                super()._maybe_symbolic_build(*args, **kwargs)
            elif self.optimizer and not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(config)
        config.pop("jit_compile", None)  # It may have been chosen for another backend.
        self.compile(**config)
        self.optimizer.build(self.trainable_variables)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        *,
        sample_weight: Any = None,
        validation_data: Any = None,
        validation_split: float = 0.0,
        augment: keras.Layer | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train, as `keras.Model.fit` does, after checking the data.

        `y` holds labels, if any. `augment`, such as `keras.layers.RandomFlip("horizontal")`,
        varies each training batch of arrays or of `kerasgen.data`.
        """
        options = {"batch_size": batch_size, "epochs": epochs, **kwargs}
        if isinstance(x, Source):
            x, y = self.examples_from(x)
        if augment is not None:
            if not is_array(x) or not kwargs.get("shuffle", True):
                raise ValueError("`augment` needs shuffled arrays. In a dataset, map it yourself.")
            options["augment"] = augment
        self.measure([x] if is_array(x) and len(x) else datasets.data_to_measure(x))
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = _split(validation_split, x, y, sample_weight)
        if validation_data is not None:
            parts = unpack_validation(validation_data)
            held_out = self._arguments(*parts, {"batch_size": batch_size}, training=False)
            packed = tuple(held_out.get(name) for name in ("x", "y", "sample_weight"))
            options["validation_data"] = packed
            options.setdefault("validation_batch_size", held_out.get("batch_size"))
        return super().fit(**self._arguments(x, y, sample_weight, options, training=True))

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        *,
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The loss and its parts, as `keras.Model.evaluate` gives them, with fixed noise."""
        options = {"batch_size": batch_size, **kwargs}
        if kwargs.get("_use_cached_eval_dataset"):  # `fit` is validating on data that it checked.
            return super().evaluate(x, y, sample_weight=sample_weight, **options)
        return super().evaluate(**self._arguments(x, y, sample_weight, options, training=False))

    def _arguments(
        self, x: Any, y: Any, sample_weight: Any, options: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        if isinstance(x, Source):
            x, y = self.examples_from(x)
        if is_array(x):
            if not len(x):
                raise ValueError("The data is empty. Pass at least one example.")
            if sample_weight is not None:
                sample_weight = backend.to_numpy(sample_weight).astype(np.float32)
                if sample_weight.shape != (len(x),):
                    raise ValueError(
                        f"`sample_weight` has shape {sample_weight.shape}. Expected one weight "
                        f"per example: ({len(x)},)."
                    )
            with replicas.scope_of(self):
                options = self.array_arguments(x, y, sample_weight, options, training)
            if isinstance(batches := options["x"], StepBatches):
                options["x"] = backend.as_fit_input(batches)
                if training:
                    options["callbacks"] = [*(options.get("callbacks") or ()), batches.follower()]
            return options
        first, x = datasets.peeked(x)
        self.check_batch(*unpack(first)[:2])
        return {"x": x, "y": y, "sample_weight": sample_weight, **options}

    def batch_stream(self, options: dict[str, Any], training: bool) -> dict[str, Any]:
        """The arguments that make `StepBatches` carry on from this step. Pops `augment`."""
        first_step = self.step_count if training else None
        return {
            "seed": self.seed,
            "first_step": first_step,
            "augment": options.pop("augment", None),
        }

    @property
    def step_count(self) -> int:
        """The training steps so far."""
        return int(self.trained_steps.numpy())

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not isinstance(inputs, Batch):
            return self.forward_pass(inputs, training)
        step = self.trained_steps.value if training else _VALIDATION_STEP
        rows = ops.shape(inputs.data)[0]
        key = noise.key_for_step(self.seed, step, rows, replicas.first_row(rows))
        return self.objective(inputs, key, training)

    def train_step(self, *args: Any) -> Any:
        *state, data = args  # JAX passes the state first.
        result = super().train_step(*state, _mark(data))
        return backend.update_after_step(self, result, self.after_step)

    def test_step(self, *args: Any) -> Any:
        *state, data = args
        return super().test_step(*state, _mark(data))

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        loss = sum(y_pred[part.name] for part in self.loss_parts)
        if sample_weight is not None:
            loss = loss * ops.cast(sample_weight, "float32")
        extra = sum(ops.cast(extra, "float32") for extra in self.losses)
        return (ops.mean(loss) + extra) / replicas.summed_copies()

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        for part in self.loss_parts:
            part.update_state(y_pred[part.name], sample_weight)
        return replicas.reducible(self.get_metrics_result())

    # Averaged weights.

    def after_step(self) -> None:
        """Move the averages towards the new weights, and count the step."""
        # The decay starts low, so that the average soon forgets the untrained weights.
        steps = ops.cast(self.trained_steps.value, "float32")
        decay = ops.minimum(_AVERAGE_DECAY, steps / (steps + 9))
        for average, weight in zip(self.averages, self.network.weights, strict=True):
            value = ops.stop_gradient(weight.value)
            if weight.trainable:  # The rest, such as a codebook, keep statistics of their own.
                value = blend(value, average.value, decay)
            average.assign(value)
        self.trained_steps.assign(self.trained_steps.value + 1)

    def reset_average(self) -> None:
        """Make generation use the network's current weights. Call it after setting them by hand."""
        for average, weight in zip(self.averages, self.network.weights, strict=True):
            average.assign(ops.copy(ops.stop_gradient(weight.value)))

    def weight_pairs(self) -> dict[str, tuple[keras.Variable, keras.Variable]]:
        """Each weight of the network and its average, by the weight's lasting name."""
        pairs = zip(named_weights(self.network).items(), self.averages, strict=True)
        return {name: (weight, average) for (name, weight), average in pairs}

    def generation_function(
        self, key: Hashable, function: Callable[..., Any]
    ) -> Callable[..., Any]:
        """`function`, compiled to read the averaged weights, and kept for the next equal `key`."""
        return self._functions.get(
            (key, backend.portable.get()),
            functools.partial(
                backend.jit, function, self.network.weights, self.averages, self.prefers_xla
            ),
        )

    # Files.

    def get_config(self) -> dict[str, Any]:
        dtype = keras.dtype_policies.serialize(self.dtype_policy)
        config = {"name": self.name, "trainable": self.trainable, "dtype": dtype, "seed": self.seed}
        return {**config, "origin": dict(self.origin)} if self.origin else config

    @classmethod
    def upgraded(cls, config: dict[str, Any]) -> dict[str, Any]:
        """A stored `config` in today's terms."""
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Write one `.keras` file that restores both generation and training."""
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(
                f"{filepath} already exists. Pass `overwrite=True` to replace it."
            )
        with atomic(filepath) as scratch:
            super().save(scratch, **kwargs)

    @classmethod
    def from_preset(cls, name: PathLike, **overrides: Any) -> Self:
        """Like `zoo.load`, and an error if the preset is of another family."""
        from kerasgen import zoo

        return zoo.load(name, family=cls, **overrides)

    def export(
        self, filepath: PathLike, format: str = "tf_saved_model", **settings: Any
    ) -> list[Path]:
        """Write the whole generation loop as a SavedModel or ONNX. See `kerasgen.export.export`."""
        from kerasgen.export import export

        return export(self, filepath, format, **settings)


class _FunctionCache:
    """The most recently used compiled functions, in an object that Keras does not look into."""

    def __init__(self) -> None:
        self.functions: dict[Hashable, Callable[..., Any]] = {}

    def get(self, key: Hashable, make: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
        function = self.functions.pop(key) if key in self.functions else make()
        self.functions[key] = function
        if len(self.functions) > _COMPILED_FUNCTIONS_KEPT:
            del self.functions[next(iter(self.functions))]
        return function


def _mark(batch: Any) -> tuple[Batch, None, Tensor]:
    data, labels, sample_weight = unpack(batch)
    return Batch(data, labels), None, sample_weight


def _split(share: float, *arrays: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Hold out the last `share` of the examples."""
    if not is_array(arrays[0]):
        raise ValueError("`validation_split` needs arrays. With a dataset, pass `validation_data`.")
    count = len(arrays[0])
    cut = int(count * (1 - share))
    if not 0 < cut < count:
        raise ValueError(f"`validation_split={share}` leaves one side of {count} examples empty.")
    kept, held_out = (
        tuple(None if array is None else array[part] for array in arrays)
        for part in (slice(cut), slice(cut, None))
    )
    return kept, held_out
