"""The number of each use of `noise`. Stored seeds depend on them, so they never change.

Two uses may share a number only if no model has both in one call.
"""

# In a training step. A U-Net's dropout takes a hash of each block's name.
TIME, TRAINING_NOISE, DROPPED_LABELS = 0, 1, 2
SAMPLER_LOSS_START, SAMPLER_LOSS_GUESS, SAMPLER_LOSS_STEPS = 2, 3, 4  # The last counts upwards.
HIDDEN_GAP, HIDDEN_VALUES = 3, 4
MEL_SMOOTHING = 100  # And the next.

# In generation.
RANDOM_LABELS, START = -1, 0
STEPS = 1  # It counts upwards.
VOCODER_GUESS, VOCODER_STEPS = 1, 2  # The last counts upwards.
PIXEL_VALUES, POSTERIOR_LABELS = 0, 1
