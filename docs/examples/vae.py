"""A plain variational autoencoder (Kingma and Welling 2014), as a kerasgen family."""

import math

import keras
from keras import layers, ops

from kerasgen import families, noise
from kerasgen.models.base import GenerativeModel
from kerasgen.models.spaces.pixels import image_space

PIXEL_VARIANCE = 0.1  # Of the decoder's Gaussian, with pixels in [-1, 1].


@families.register("vae")
class VAE(GenerativeModel):
    def __init__(self, image_shape, value_range=(0, 255), width=256, latents=16, **kwargs):
        super().__init__(image_space(image_shape, value_range), **kwargs)
        self.width, self.latents = width, latents  # Named as the arguments are, so they are saved.
        with self.policy_scope():
            images, codes = keras.Input(self.image_shape), keras.Input((latents,))
            encoder = self.dense_stack("encoder", images, (2, latents))
            decoder = self.dense_stack("decoder", codes, self.image_shape)
            network = keras.Model([images, codes], [encoder(images), decoder(codes)])
        self.adopt(network, ("reconstruction_loss", "divergence"))

    def dense_stack(self, name, inputs, shape):
        hidden = layers.Dense(self.width, "relu")(layers.Flatten()(inputs))
        outputs = layers.Reshape(shape, dtype="float32")(layers.Dense(math.prod(shape))(hidden))
        return keras.Model(inputs, outputs, name=name)

    def encode(self, unit):
        """The mean and the log variance of each image's latents."""
        return ops.unstack(self.network.get_layer("encoder")(unit), 2, axis=1)

    def decode(self, codes):
        return self.network.get_layer("decoder")(codes)

    def objective(self, batch, key, training):
        """One value per example for each part. `batch.data` is in [-1, 1]."""
        mean, log_variance = self.encode(batch.data)
        codes = mean + ops.exp(log_variance / 2) * noise.normal(key, 0, (self.latents,))
        error = ops.sum(ops.square(self.decode(codes) - batch.data), axis=(1, 2, 3))
        divergence = ops.square(mean) + ops.exp(log_variance) - 1 - log_variance
        return {
            "reconstruction_loss": error / (2 * PIXEL_VARIANCE),
            "divergence": ops.sum(divergence, axis=1) / 2,
        }

    def forward_pass(self, images, training):
        """`model(images)` is their reconstruction."""
        mean, _ = self.encode(self.space.to_unit(images))
        return self.space.from_unit(self.decode(mean))

    def sampling_function(self):
        """`sample` and `export` both run this. It is compiled, and reads the averaged weights."""

        def draw(key, labels):
            return self.decode(noise.normal(key, 0, (self.latents,)))

        return self.generation_function("sample", draw)

    def figures(self, x, y, seed):
        """What `evaluate` reports beside the distances between samples and data."""
        unit = self.space.to_unit
        return {
            "squared error": float(ops.mean(ops.square(unit(self.predict(x, verbose=0)) - unit(x))))
        }
