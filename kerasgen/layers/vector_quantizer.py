"""The bottleneck of a VQ-VAE (van den Oord et al. 2017, section 3 and appendix A.1)."""

from typing import Any

import keras
from keras import ops

from kerasgen import noise
from kerasgen.backend import Tensor, replicas
from kerasgen.backend.kernels import affine, argmax, segment_sum
from kerasgen.checks import MOST_ENTRIES, require_choice, require_integer, require_number
from kerasgen.layers.quantizer import Quantized, Quantizer

_BLOCK = 512  # Distances are held for this many codes at a time.
# Recent use, as a share of an even split: a code dies below one, and restarts at the other.
_DEAD_SHARE, _REVIVED_SHARE = 0.05, 0.07


@keras.saving.register_keras_serializable("kerasgen")
class VectorQuantizer(Quantizer):
    """Replaces each vector on the last axis by its nearest code, and adds its losses to the model.

    Args:
        num_codes: The size of the codebook.
        commitment: Beta, the weight of the loss that keeps inputs near their codes.
        update: Codes follow a moving average of their inputs, "ema", or the optimiser, "gradient".
        decay: Of the moving averages.
        revive: Start the codes from the data, and move any that fall out of use back into it.
        return_indices: Return `(vectors, indices)`. `CodeUsage` and `CodePerplexity` log those.
    """

    arguments = ("num_codes", "commitment", "update", "decay", "revive")

    def __init__(
        self,
        num_codes: int = 512,
        commitment: float = 0.25,
        update: str = "ema",
        decay: float = 0.99,
        revive: bool = True,
        return_indices: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(return_indices, **kwargs)
        require_choice("update", update, ("ema", "gradient"))
        if not 0 <= decay < 1:
            raise ValueError(f"`decay` is {decay}. Expected a number from 0 up to, but not, 1.")
        self.num_codes = require_integer("num_codes", num_codes, 2, MOST_ENTRIES)
        self.commitment = require_number("commitment", commitment, 0)
        self.update, self.decay, self.revive = update, decay, revive

    def build(self, input_shape: tuple) -> None:
        shape = (self.num_codes, input_shape[-1])
        state = {"trainable": False, "autocast": False, "aggregation": "only_first_replica"}
        self.anchors = self.add_weight(shape, "random_normal", name="anchors", **state)
        self.counts = self.add_weight(shape[:1], "zeros", name="counts", **state)
        self.steps = self.add_weight((), "zeros", "int", name="steps", **state)
        # Only the optimiser may change a trainable weight, so revival moves the anchor under it.
        learned = self.update == "gradient"
        self.offsets = self.add_weight(shape, "zeros", name="offsets") if learned else None

    @property
    def codebook(self) -> Tensor:
        """The codes, `(num_codes, features)`."""
        return self.anchors + (0 if self.offsets is None else self.offsets)

    def quantize(self, x: Tensor, training: bool = False) -> Quantized:
        x = ops.cast(x, "float32")
        indices = self.encode(x)
        codes = self.decode(indices)
        fixed_x, fixed_codes = ops.stop_gradient(x), ops.stop_gradient(codes)
        axes = tuple(range(1, len(x.shape)))
        commitment = self.commitment * ops.mean(ops.square(x - fixed_codes), axes)
        if self.offsets is None:
            codebook = ops.zeros_like(commitment)
        else:
            codebook = ops.mean(ops.square(codes - fixed_x), axes)
        if training and self.trainable:
            self._learn(fixed_x, fixed_codes, indices)
        return Quantized(fixed_codes + (x - fixed_x), indices, codebook, commitment)

    def encode(self, x: Tensor) -> Tensor:
        codebook, size = ops.stop_gradient(self.codebook), min(_BLOCK, self.num_codes)
        vectors = ops.stop_gradient(ops.reshape(ops.cast(x, "float32"), (-1, x.shape[-1])))
        # |x - e|^2 is least where x.e - |e|^2 / 2 is greatest.
        offsets = ops.sum(ops.square(codebook), axis=-1) / -2

        def scores(first: int | Tensor) -> Tensor:
            codes = ops.slice(codebook, (first, 0), (size, x.shape[-1]))
            return affine(vectors, ops.transpose(codes), ops.slice(offsets, (first,), (size,)))

        def search(block: Tensor, found: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            first = ops.minimum(block * size, self.num_codes - size)
            values = scores(first)
            best = ops.max(values, axis=-1)
            index = ops.where(best > found[0], argmax(values) + first, found[1])
            return ops.maximum(best, found[0]), index

        values = scores(0)
        indices = argmax(values)
        if size < self.num_codes:
            found = (ops.max(values, axis=-1), indices)
            _, indices = ops.fori_loop(1, -(-self.num_codes // size), search, found)
        return ops.reshape(indices, ops.shape(x)[:-1])

    def decode(self, indices: Tensor) -> Tensor:
        return ops.take(self.codebook, indices, axis=0)

    def _learn(self, vectors: Tensor, codes: Tensor, indices: Tensor) -> None:
        vectors, codes = (ops.reshape(x, (-1, x.shape[-1])) for x in (vectors, codes))
        # Every device learns from the whole batch, and so keeps the same codebook.
        vectors, codes, indices = map(
            replicas.gather, (vectors, codes, ops.reshape(indices, (-1,)))
        )
        hits = segment_sum(ops.ones_like(vectors[:, 0]), indices, self.num_codes)
        counts = self.decay * self.counts + (1 - self.decay) * hits
        anchors = ops.convert_to_tensor(self.anchors)
        if self.offsets is None:
            # The paper's running sum over running count, with no sum to fall out of step.
            pull = segment_sum(vectors - codes, indices, self.num_codes)
            anchors = anchors + (1 - self.decay) * pull / ops.maximum(counts, 1e-12)[:, None]
        if self.revive:
            even = ops.sum(hits) / self.num_codes
            dead = counts < _DEAD_SHARE * even  # At the first step, nearly all are.
            fresh = self._candidates(vectors, codes)
            fresh = fresh if self.offsets is None else fresh - ops.stop_gradient(self.offsets.value)
            anchors = ops.where(dead[:, None], fresh, anchors)
            counts = ops.where(dead, _REVIVED_SHARE * even, counts)
        self.anchors.assign(anchors)
        self.counts.assign(counts)
        self.steps.assign(self.steps.value + 1)

    def _candidates(self, vectors: Tensor, codes: Tensor) -> Tensor:
        """For each code, the worse served of two inputs from anywhere in the batch."""
        draws = ops.reshape(noise.spread_draws(self.steps.value, 2 * self.num_codes), (2, -1))
        count = ops.shape(vectors)[0]
        picks = ops.minimum(ops.cast(draws * ops.cast(count, "float32"), "int32"), count - 1)
        inputs = ops.take(vectors, picks, axis=0)
        errors = ops.sum(ops.square(inputs - ops.take(codes, picks, axis=0)), -1, keepdims=True)
        return ops.where(errors[0] > errors[1], inputs[0], inputs[1])
