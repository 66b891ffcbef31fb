"""Every figure that suits a model, in one call."""

from typing import TYPE_CHECKING, Any

from kerasgen import data as sources
from kerasgen.checks import require_integer
from kerasgen.metrics.distances import Features

if TYPE_CHECKING:
    from kerasgen.models.base import GenerativeModel


class Scores(dict[str, float]):
    """Figures by name. `split` names the part of the data that was scored, if it has parts."""

    split: str | None = None


def evaluate(
    model: "GenerativeModel",
    data: Any,
    count: int = 256,
    *,
    split: str = "test",
    given: Any = None,
    features: Features | None = None,
    seed: int = 0,
) -> Scores:
    """Score a model on held-out data.

    Args:
        model: Of any family.
        data: Anything that `data.load` opens.
        count: The most examples to use, and so the number of samples to compare them with.
        split: "test", "validation" or "train", of data that has parts. Validation data stands in
            for missing test data.
        given: The conditions, as for `data.load`.
        features: For the distances between samples and data. By default a small version of
            the image or of the spectrogram, which needs no download and sees only coarse faults.
        seed: Of the samples.
    """
    source = sources.load(data, model.space.kind, split, given)
    x, y = model.examples_to_score(source, require_integer("count", count, 1))
    scores = Scores({"examples": len(x), **model.figures(x, y, seed)})
    scores.split = source.split
    if len(x) > 1 and model.can_sample:
        real, coarse = model.space.for_distances(x)
        scores |= (features or coarse).distances(real, model.sample(len(x), labels=y, seed=seed))
    return scores
