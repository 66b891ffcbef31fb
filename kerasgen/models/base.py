"""What every family shares: the training step, averaged weights, generation and files."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import optree
from keras import ops

from kerasgen import backend, export, noise, optimizers, progress
from kerasgen.backend import Tensor, fitting, internals, replicas, to_numpy
from kerasgen.backend.kernels import blend
from kerasgen.checks import require_count, require_finite, require_number
from kerasgen.data.datasets import is_array, unpack
from kerasgen.data.decoding import SMALL_SIDE
from kerasgen.data.source import Source
from kerasgen.export import endpoints
from kerasgen.files import PathLike, atomic
from kerasgen.layers.module import named_weights
from kerasgen.models import feeding
from kerasgen.models.conditions import classes_of_data, condition_for
from kerasgen.models.spaces.base import Space
from kerasgen.models.summary import summary_of

AVERAGE_DECAY = 0.999
_STATE = {"trainable": False, "autocast": False, "aggregation": "only_first_replica"}
_NOT_STORED = ("self", "space", "args", "kwargs")
_COMPILED_FUNCTIONS_KEPT = 32
_VALIDATION_STEP = -1  # Validation always sees the same noise, so that epochs can be compared.


class Batch(NamedTuple):
    """What the objective gets: `data` in unit scale, and int32 `labels` or `None`."""

    data: Any
    labels: Tensor


class Stage(NamedTuple):
    """One part of a model's training."""

    name: str
    trained: "GenerativeModel"  # Its steps count.
    fit: Callable[..., Any]
    preview: Callable[[Any], Any]  # From some training examples to results.


class GenerativeModel(internals.Model):
    """The base of every family. The manual's "Adding a family" has a whole example.

    A family keeps each constructor argument in an attribute of the same name, passes its network
    to `adopt`, and supplies `objective`, `forward_pass` and `sampling_function`. Training changes
    `network`. Generation reads a moving average of its weights.

    Args:
        space: The data that the model takes and gives.
        num_classes: The number of labels, for a conditional model.
        class_names: Names that may be used in place of label numbers.
        seed: Fixes the noise and the order of the data in training.
        average_decay: The share of the averaged weights that a step keeps, after the first steps.
        origin: The "license" and the "credit" of weights that these derive from, for the card.
        **kwargs: Keras's own, such as `name` and `dtype`.
    """

    data_kinds: tuple[str, ...] = ("images",)  # What `train` may load for it, the usual first.
    takes_classes = False  # Whether `train` gives it the classes of the data.
    default_batch_size, usual_rate = 32, 2e-3
    batch_sizes: tuple[int, ...] = (1, 4, 16)  # Generation is compiled for these sizes only.
    verbs: tuple[str, ...] = ("sample", "export")  # The commands that apply.
    inpaints_any_size = False
    settings: tuple[str, ...] = ()  # The arguments that tune generation, which an export fixes.
    # XLA fuses the many small operations of most families. Large convolutions run faster without.
    generates_with_xla = trains_with_xla = True

    def __init__(
        self,
        space: Space,
        num_classes: int | None = None,
        class_names: Sequence[str] | None = None,
        seed: int = 0,
        average_decay: float = AVERAGE_DECAY,
        origin: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.space: Any = space
        self.condition: Any = condition_for(num_classes, class_names)
        self.seed, self.origin = int(noise.resolve_seed(seed)), dict(origin or {})
        self.average_decay = require_number("average_decay", average_decay, 0, 1)
        self._function_slot = functools.lru_cache(_COMPILED_FUNCTIONS_KEPT)(lambda *key: [])

    num_classes = property(lambda self: self.condition.num_classes)
    class_names = property(lambda self: self.condition.class_names)
    image_shape = property(lambda self: self.space.shape)
    value_range = property(lambda self: self.space.value_range)
    training_condition = property(lambda self: self.condition.in_training)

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
        self.network, self.trained_steps = network, self.add_counter("steps")
        self.averages = [
            self.add_weight(w.shape, _copy_of(w), w.dtype, name=f"average_{i}", **_STATE)
            for i, w in enumerate(network.weights)
        ]
        self.loss_parts = [keras.metrics.Mean(name=name) for name in loss_names]
        self.built = True

    def add_counter(self, name: str) -> keras.Variable:
        # "int" is int64 on TensorFlow, which keeps int32 variables where a GPU's XLA cannot reach.
        return self.add_weight((), "zeros", "int", name=name, **_STATE)

    # What a family supplies.

    def objective(self, batch: Batch, key: noise.Key, training: bool) -> dict[str, Tensor]:
        """The named parts of the loss, each `(batch,)` in float32."""
        raise NotImplementedError

    def forward_pass(self, inputs: Any, training: bool) -> Tensor:
        """What `model(x)` and `predict` return."""
        raise NotImplementedError

    def sampling_function(self, *args: Any, **settings: Any) -> Callable[..., Tensor]:
        """One function from a key and labels to samples in unit scale, with these `settings`."""
        raise NotImplementedError

    # What a family may say about itself, to runs, scores, cards and exports.

    @classmethod
    def usual_side(cls) -> int:
        """What `train` scales large pictures to."""
        return SMALL_SIDE

    @classmethod
    def defaults_for(cls, source: Source, config: dict[str, Any]) -> dict[str, Any]:
        """The arguments that `train` makes the model with, where `config` does not have them."""
        classes = classes_of_data(source, config) if cls.takes_classes else {}
        return {"image_shape": source.form, **classes}

    def stages(self) -> list[Stage]:
        return [Stage("model", self, self.fit, self.preview)]

    @property
    def can_sample(self) -> bool:
        return "sample" in self.verbs

    @property
    def usage(self) -> str:
        """A line of Python for the card."""
        return "samples = model.sample(16, seed=0)"

    def preview(self, examples: Any = None) -> np.ndarray | None:
        """Results that show how good the model is, if it can make any."""
        labels = np.arange(16) % self.num_classes if self.num_classes else None
        return self.sample(16, labels=labels, seed=0) if self.can_sample else None

    def examples_to_score(self, source: Source, count: int) -> tuple[Any, Any]:
        return self.examples_from(source.first(count))

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        """Scores on held-out examples, beside the distances that every generator gets."""
        return {}

    def endpoints(self, settings: dict[str, Any]) -> dict[str, endpoints.Endpoint]:
        return {endpoints.MAIN: endpoints.sampling(self, settings)}

    # Training.

    def compile(self, optimizer: Any = None, **kwargs: Any) -> None:
        """Prepare for `fit`. The loss is built in, and the optimiser is `Muon` unless given."""
        if kwargs.get("loss") is not None or kwargs.get("metrics"):
            raise ValueError("This model has its own loss and metrics. Drop `loss` and `metrics`.")
        with self.strategy_scope():
            # TensorFlow's XLA cannot compile a step in which devices wait for each other.
            xla = self.trains_with_xla and replicas.count() == 1
            kwargs.setdefault("jit_compile", fitting.fit_jit_compile(xla))
            if kwargs.get("run_eagerly"):
                kwargs["jit_compile"] = False
            super().compile(optimizer or self.default_optimizer(), **kwargs)
        internals.update_in_groups(self.optimizer)

    def default_optimizer(self) -> keras.optimizers.Optimizer:
        return optimizers.Muon(self.usual_rate, global_clipnorm=1.0)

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
        condition: Any = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train, as `keras.Model.fit` does, after checking the data.

        `y` holds labels, and `condition` the arrays of a model with a `condition_shape`. In
        `validation_data`, those go in the place of labels, as `{"condition": c, "label": y}`.
        `augment`, such as `keras.layers.RandomFlip("horizontal")`, varies each training batch of
        arrays or of `kerasgen.data`. `kwargs` are Keras's other arguments, such as `callbacks`.
        """
        if is_array(x) or condition is not None:
            y = self.training_condition.joined(y, condition)
        data = feeding.Data(*self.adapt_to(x, y), sample_weight)
        if validation_split and validation_data is None:
            data, validation_data = data.split(validation_split)
        options = {"batch_size": batch_size, "epochs": epochs, **kwargs}
        return super().fit(**feeding.for_fit(self, data, validation_data, augment, options))

    def evaluate(
        self, x: Any = None, y: Any = None, batch_size: int | None = None, **kwargs: Any
    ) -> Any:
        """The loss and its parts, as `keras.Model.evaluate` gives them, with fixed noise."""
        options = {"batch_size": batch_size, **kwargs}
        if internals.is_validation_in_fit(kwargs):  # `fit` has checked that data.
            return super().evaluate(x, y, **options)
        if "condition" in options:
            y = self.training_condition.joined(y, options.pop("condition"))
        data = feeding.Data(x, y, options.pop("sample_weight", None))
        return super().evaluate(**feeding.for_keras(self, data, options))

    def examples_from(self, source: Source) -> tuple[Any, Any]:
        """The `x` and `y` for this model, from what `kerasgen.data` gives."""
        if source.kind != self.space.kind:
            raise ValueError(f"A {type(self).__name__} needs {self.space.kind}, not {source.kind}.")
        labels = self.condition.of_source(source)
        return self.space.from_files(source.decode(self.space.form)), labels

    def adapt_to(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Take from training data the class names and the range that the model has left open."""
        if isinstance(x, Source):
            self.condition = self.condition.named_after(x)
            x, y = self.examples_from(x)
        self.space = self.space.measured(batch[0] for batch in feeding.all_data(self, x, y))
        given = (batch[1] for batch in feeding.all_data(self, x, y))
        self.condition = self.condition.measured(self.space, given)
        return x, y

    @property
    def step_count(self) -> int:
        """The training steps so far."""
        return int(self.trained_steps.numpy())

    def call(self, inputs: Any, training: bool = False) -> Any:
        """The objective runs here, so that each backend's own gradient code applies to it."""
        if not isinstance(inputs, Batch):
            return self.forward_pass(inputs, training)
        step = self.trained_steps.value if training else _VALIDATION_STEP
        rows = ops.shape(keras.tree.flatten(inputs.data)[0])[0]
        key = noise.key_for_step(self.seed, step, rows, replicas.first_row(rows))
        return self.objective(inputs, key, training)

    def train_step(self, *args: Any) -> Any:
        *state, data = args  # JAX passes the state first.
        result = super().train_step(*state, self._for_objective(data))
        return fitting.update_after_step(self, result, self.after_step)

    def test_step(self, *args: Any) -> Any:
        return super().test_step(*args[:-1], self._for_objective(args[-1]))

    def _for_objective(self, batch: Any) -> tuple[Batch, None, Tensor]:
        x, y, weights = unpack(batch, self.training_condition.has_arrays)
        weights = keras.tree.flatten(weights)[0]  # Keras copies them for each part of `y`.
        return Batch(self.space.of_batch(x, y), self.training_condition.of_batch(y)), None, weights

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Tensor = None, training: bool = True
    ) -> Tensor:
        loss = sum(y_pred[part.name] for part in self.loss_parts)
        if sample_weight is not None:
            loss = loss * ops.cast(sample_weight, "float32")
        extra = sum(ops.cast(extra, "float32") for extra in self.losses)
        return (ops.mean(loss) + extra) / replicas.summed_copies()

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Tensor = None) -> Any:
        for part in self.loss_parts:
            part.update_state(y_pred[part.name], sample_weight)
        return replicas.reducible(self.get_metrics_result())

    # Averaged weights.

    def after_step(self) -> None:
        """Move the averages towards the new weights, and count the step."""
        # The decay starts low, so that the average soon forgets the untrained weights.
        steps = ops.cast(self.trained_steps.value, "float32")
        decay = ops.minimum(self.average_decay, steps / (steps + 9))
        for average, weight in zip(self.averages, self.network.weights, strict=True):
            value = ops.stop_gradient(weight.value)
            # Other weights, such as a codebook, are moving statistics already.
            average.assign(blend(value, average.value, decay) if weight.trainable else value)
        self.trained_steps.assign(self.trained_steps.value + 1)

    def reset_average(self) -> None:
        """Make generation use the network's current weights. Call it after setting them by hand."""
        for average, weight in zip(self.averages, self.network.weights, strict=True):
            average.assign(_copy_of(weight)())

    def weight_pairs(self) -> dict[str, tuple[keras.Variable, keras.Variable]]:
        """Each weight of the network and its average, by the weight's lasting name."""
        pairs = zip(named_weights(self.network).items(), self.averages, strict=True)
        return {name: (weight, average) for (name, weight), average in pairs}

    def generation_weights(self) -> list[keras.Variable]:
        """All that generation reads, which an export must hold."""
        return [average for _, average in self.weight_pairs().values()]

    def count_params(self) -> int:
        """The networks' weights, without their averages."""
        return sum(stage.trained.network.count_params() for stage in self.stages())

    def summary(self, print_fn: Callable[[str], Any] = print, **kwargs: Any) -> None:
        """Print the parts of each network, with their numbers of weights."""
        print_fn(summary_of(self))

    # Generation.

    def sample(self, count: int = 1, *, seed: int | None = None, labels: Any = None) -> np.ndarray:
        """Generate `count` results. Result `i` depends on the `seed` and `i` alone."""
        return self.generate(self.sampling_function(), count, seed, self.labels_for(labels, count))

    def labels_for(self, labels: Any, count: int) -> np.ndarray | None:
        """Check the `count` and the `labels` that a user asks for."""
        return self.condition.checked(labels, require_count(count, self.space.shape))

    def generate(
        self, function: Callable[..., Tensor], count: int, seed: int | None, *arrays: Any
    ) -> np.ndarray:
        """Results from `function(key, labels, *rows)`, whose values are in unit scale.

        The first of `arrays` holds the labels, and `None` there draws them at random.
        """

        def results(key: noise.Key, labels: Tensor, *rows: Tensor) -> np.ndarray:
            return self.space.results(function(key, self.labels_or_random(key, labels), *rows))

        return self.in_batches(results, count, seed, *arrays)

    def labels_or_random(self, key: noise.Key, labels: Tensor) -> Tensor:
        if labels is not None or not self.num_classes:
            return labels
        return self.generation_function("labels", self.condition.drawn)(key)

    def in_batches(
        self, function: Callable[..., Tensor], count: int, seed: int | None, *arrays: Any
    ) -> np.ndarray:
        """Run `function(key, *rows of the arrays)` over `count` samples, in `batch_sizes`."""
        base_seed, results = noise.resolve_seed(seed), []
        # Two smaller batches cost less than a large one that is half padding.
        most = next((x for x in self.batch_sizes[1:] if count <= 2 * x), self.batch_sizes[-1])
        starts = range(0, max(count, 1), most)
        for start in progress.track(starts, "Working", len(starts)):
            real = min(count - start, most)
            size = next(size for size in self.batch_sizes if size >= real)
            key = noise.Key(base_seed, np.arange(start, start + size, dtype=np.int32))
            part = functools.partial(_padded, rows=slice(start, start + real), size=size)
            rows: Any = optree.tree_map(part, arrays)  # type: ignore[arg-type]
            results.append(require_finite(to_numpy(function(key, *rows))[:real]))
        return np.concatenate(results)

    def generation_function(
        self, key: Hashable, function: Callable[..., Any]
    ) -> Callable[..., Any]:
        """`function`, compiled to read the averaged weights, and kept for the next equal `key`."""
        if not (slot := self._function_slot(key, backend.portable.get(), backend.brief.get())):
            weights = (self.network.weights, self.averages)
            slot.append(backend.jit(function, *weights, self.generates_with_xla))
        return slot[0]

    # Files.

    @classmethod
    def argument_names(cls) -> list[str]:
        """Those of the constructor, and of the constructors that it passes `**kwargs` on to."""
        kinds: Any = cls.__mro__[: cls.__mro__.index(GenerativeModel) + 1]
        names = [name for kind in kinds for name in inspect.signature(kind.__init__).parameters]
        return [name for name in dict.fromkeys(names) if name not in _NOT_STORED]

    def get_config(self) -> dict[str, Any]:
        arguments = {name: _storable(getattr(self, name)) for name in self.argument_names()}
        dtype = keras.dtype_policies.serialize(self.dtype_policy)
        return {"name": self.name, "trainable": self.trainable, "dtype": dtype, **arguments}

    @classmethod
    def upgraded(cls, config: dict[str, Any]) -> dict[str, Any]:
        """A stored `config` in today's terms."""
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        restore = keras.saving.deserialize_keras_object
        return cls(**{k: restore(v) if isinstance(v, dict) else v for k, v in config.items()})

    def save(self, filepath: PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Write one `.keras` file that restores both generation and training."""
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists. Pass `overwrite=True` to replace it.")
        with atomic(filepath) as scratch:
            super().save(scratch, **kwargs)

    @classmethod
    def from_preset(cls, name: PathLike, **overrides: Any) -> Self:
        """Like `zoo.load`, and an error if the preset is of another family."""
        from kerasgen import zoo

        return zoo.load(name, family=cls, **overrides)

    def export(self, filepath: PathLike, format: str | None = None, **settings: Any) -> Any:
        """Write the whole generation loop as a SavedModel, ONNX or LiteRT, and return the paths.

        `settings` are arguments of `vocode` or `sample`, such as `steps`, to fix in the export.
        """
        return export.export(self, filepath, format, **settings)


def _copy_of(weight: keras.Variable) -> Callable[..., Tensor]:
    """An initialiser that gives the weight's value."""
    return lambda *_, **__: ops.copy(ops.stop_gradient(weight.value))


def _padded(array: np.ndarray, rows: slice, size: int) -> np.ndarray:
    part = array[rows].astype(np.float32) if array.dtype.kind == "f" else array[rows]
    return np.pad(part, [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1))


def _storable(value: Any) -> Any:
    """An argument as plain JSON values."""
    if isinstance(value, tuple | list | np.ndarray):
        return [_storable(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
