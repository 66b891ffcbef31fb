"""Finds a `LatentDDPM`'s autoencoder, and says how a file is to hold it."""

import hashlib
from typing import Any, NamedTuple

from kerasgen import families
from kerasgen.models.base import GenerativeModel
from kerasgen.models.latent.coding import HasLatents

_NOT_STORED = ("name", "dtype", "trainable")


class Opened(NamedTuple):
    model: Any
    stored: dict[str, Any]  # A preset's name and hash, or a config whose weights go in the file.

    @property
    def is_pinned(self) -> bool:
        return "preset" in self.stored


def opened(autoencoder: Any) -> Opened:
    """A frozen model of its own, from a model, what `zoo.load` takes, or what was `stored`.

    A preset that downloads its weights is pinned by their hash. Any other is kept whole, since a
    path may move and a model may be trained further.
    """
    from kerasgen import zoo
    from kerasgen.zoo.weights import rebuilt

    stored = autoencoder if isinstance(autoencoder, dict) else {}
    name = stored.get("preset", autoencoder)
    pin = zoo.registry.pinned_hash(name)
    if "preset" in stored and (pin is None or pin != stored.get("sha256")):
        raise ValueError(
            f"This model needs the autoencoder {name!r} with the hash {stored.get('sha256')}, "
            "which this release does not have. Open it with the release that saved it."
        )
    if isinstance(autoencoder, GenerativeModel):
        model = rebuilt(autoencoder, {})
    elif stored and not pin:
        model = families.from_stored_name(stored["family"]).from_config(stored["config"])
    else:
        model = zoo.load(name) if pin else rebuilt(zoo.load(name), {})
    if not isinstance(model, HasLatents):
        raise ValueError(f'A {type(model).__name__} is no autoencoder. Pass a VQ-VAE or "sd_vae".')
    model.trainable = False
    if pin:
        return Opened(model, {"preset": name, "sha256": pin})
    config = {k: v for k, v in model.get_config().items() if k not in _NOT_STORED}
    return Opened(model, {"family": families.stored_name(type(model)), "config": config})


def fingerprint(autoencoder: Opened) -> str:
    """It differs between autoencoders that would give other latents."""
    digest = hashlib.sha256(ascii(autoencoder.stored).encode())
    for average in () if autoencoder.is_pinned else autoencoder.model.averages:
        digest.update(average.numpy().tobytes())
    return digest.hexdigest()
