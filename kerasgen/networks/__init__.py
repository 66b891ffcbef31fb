"""Networks: the trainable functions inside the models."""
