"""The only package that tells TensorFlow, JAX and PyTorch apart."""

from kerasgen.backend.compiling import brief, jit, keep_compiled_code, portable, true_float32
from kerasgen.backend.loops import cond, map_fft, scan
from kerasgen.backend.tensors import NAME, Tensor, to_numpy, to_tensors
