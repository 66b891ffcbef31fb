"""`model.summary()`. Keras's own would show one opaque layer, and count the averages too."""

from typing import Any

from kerasgen.backend import internals


def summary_of(model: Any) -> str:
    rows = []
    for stage in model.stages():
        network = stage.trained.network
        rows.append((stage.name, type(network).__name__, network.count_params()))
        for part in filter(lambda part: part.weights, internals.children(network)):
            name = part.name.removeprefix("network-")
            rows.append((f"  {name}", type(part).__name__, part.count_params()))
    rows.append(("Total", type(model).__name__, model.count_params()))
    return "\n".join(f"{name:28}{kind:24}{count:>14,}" for name, kind, count in rows)
