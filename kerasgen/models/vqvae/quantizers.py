"""From a VQ-VAE's arguments to its quantiser, and the features of one code."""

from collections.abc import Sequence
from typing import Any

from kerasgen.checks import MOST_FEATURES, require_integer
from kerasgen.layers.finite_scalar_quantizer import FiniteScalarQuantizer, levels_for
from kerasgen.layers.quantizer import Quantizer
from kerasgen.layers.residual_quantizer import ResidualQuantizer
from kerasgen.layers.vector_quantizer import VectorQuantizer

_NAME = "network-quantizer"
_USUAL_CODES, _USUAL_WIDTH, _USUAL_STAGES = 512, 16, 4
Count = int | None


def _vector(
    codes: Count, levels: Any, stages: Count, width: Count, *learning: Any
) -> tuple[Quantizer, int]:
    _refuse("vq", levels=levels, num_stages=stages)
    return VectorQuantizer(_or(codes, _USUAL_CODES), *learning, name=_NAME), _width(width)


def _residual(
    codes: Count, levels: Any, stages: Count, width: Count, *learning: Any
) -> tuple[Quantizer, int]:
    _refuse("residual", levels=levels)
    sizes = (_or(codes, _USUAL_CODES), _or(stages, _USUAL_STAGES))
    return ResidualQuantizer(*sizes, *learning, name=_NAME), _width(width)


def _finite_scalar(
    codes: Count, levels: Sequence[int] | None, stages: Count, width: Count, *_: Any
) -> tuple[Quantizer, int]:
    _refuse("fsq", num_stages=stages)
    layer = FiniteScalarQuantizer(levels or levels_for(_or(codes, _USUAL_CODES)), name=_NAME)
    if codes not in (None, layer.num_codes) or width not in (None, len(layer.levels)):
        raise ValueError(
            f"The levels {layer.levels} make {layer.num_codes} codes of {len(layer.levels)} "
            "features. Drop `num_codes` and `code_width`, or change `levels`."
        )
    return layer, len(layer.levels)


QUANTIZERS = {"vq": _vector, "fsq": _finite_scalar, "residual": _residual}


def _or(count: Count, usual: int) -> int:
    return usual if count is None else count


def _width(width: Count) -> int:
    return require_integer("code_width", _or(width, _USUAL_WIDTH), 1, MOST_FEATURES)


def _refuse(quantizer: str, **arguments: Any) -> None:
    for name in (name for name, value in arguments.items() if value is not None):
        raise ValueError(f'The quantiser "{quantizer}" has no `{name}`. Drop it.')
