"""The private names that `backend.internals` relies on, any of which a new release may rename."""

import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasgen
from kerasgen.backend import internals


def test_keras_still_calls_the_methods_and_passes_the_flag_that_we_override():
    fit = inspect.getsource(keras.Model.fit)
    assert "_use_cached_eval_dataset=True" in fit
    assert "_maybe_symbolic_build" in fit or keras.backend.backend() == "torch"
    assert "_clip_gradients(" in inspect.getsource(
        keras.optimizers.Optimizer._backend_apply_gradients
    )
    assert hasattr(keras.Model(), "_distribute_strategy") or keras.backend.backend() != "tensorflow"


def test_layers_seeds_and_the_optimisers_slots_are_found():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1), keras.layers.Dropout(0.5)])
    assert set(model.layers) <= set(internals.children(model)) < set(internals.all_layers(model))
    assert len(internals.seed_states(model)) == 1
    optimizer = kerasgen.optimizers.Muon()
    optimizer.build(model.weights)
    assert optimizer.index_of(model.weights[1]) == 1


@pytest.mark.once
@pytest.mark.parametrize("kind", [keras.optimizers.Adam, keras.optimizers.AdamW])
def test_adam_takes_the_same_steps_in_groups(kind):
    starts = [np.random.default_rng(0).normal(size=n) for n in (3, 2**19, 5, 2**19)]
    plain, grouped = kind(0.1), kind(0.1)
    internals.update_in_groups(grouped)
    assert "_parallel_update_step" in vars(grouped)
    results = [[keras.Variable(x, dtype="float32") for x in starts] for _ in range(2)]
    for optimizer, weights in zip((plain, grouped), results, strict=True):
        for _ in range(2):
            optimizer.apply([keras.ops.sin(weight) for weight in weights], weights)
    for start, first, second in zip(starts, *results, strict=True):
        np.testing.assert_array_equal(first.numpy(), second.numpy())
        assert not np.allclose(start, second.numpy())


def test_weights_start_with_the_given_values_and_a_refused_model_leaves_nothing_behind():
    def make(units):
        (layer := keras.layers.Dense(units)).build((None, units))
        return layer

    with pytest.raises(ZeroDivisionError):
        internals.made_with_weights(lambda: make(10**6), lambda _: 1 / 0)
    layer = internals.made_with_weights(lambda: make(1), lambda x: [(x.kernel, np.float32([[7]]))])
    assert layer.kernel.numpy() == 7


@pytest.mark.once
def test_pytorch_has_its_fast_product_and_no_other_module_uses_a_private_name():
    assert internals.onednn_linear()
    names = re.findall(r"[.\"](_[a-z_]+)", Path(internals.__file__).read_text())
    for path in Path(kerasgen.__file__).parent.rglob("*.py"):
        if path.name != "internals.py":
            assert not re.search(rf"keras\.src|[.\"]({'|'.join(names)})\b", path.read_text()), path
