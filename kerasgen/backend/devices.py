"""The device that training runs on."""

from kerasgen.backend.tensors import NAME


def has_accelerator() -> bool:
    """Whether the backend computes on a GPU or the like, and not on the CPU."""
    if NAME == "jax":
        import jax

        return jax.default_backend() != "cpu"
    if NAME == "tensorflow":
        import tensorflow as tf

        return bool(tf.config.get_visible_devices("GPU"))
    from keras import ops

    return not ops.zeros(()).is_cpu
