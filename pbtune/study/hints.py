"""What a study file could say and does not. It must be said before the run: afterwards, it takes fresh rows."""

import numpy as np

from pbtune.certification.claims import OF_A_CLASS
from pbtune.certification.class_recall import rarest_class
from pbtune.certification.metrics import BY_CLASS
from pbtune.config.spec import Spec
from pbtune.data.spelling import quoted

_NOW = "Do it before you see any result: afterwards it takes fresh rows."


def hints_on_classes(spec: Spec, classes: tuple[str, ...] | None, targets: np.ndarray) -> list[str]:
    if classes is None:
        return []
    counts = np.bincount(targets, minlength=len(classes))
    if any(each.metric in OF_A_CLASS and each.by != BY_CLASS for each in spec.claims):
        if spec.data.positive is not None or counts[1] <= counts[0]:
            return []
        return [
            f"The claims are about {quoted(classes[1])}, the second label, which is the commoner class. If you mean "
            f"{quoted(classes[0])}, set data.positive to it. {_NOW}"
        ]
    if spec.claims or (rarest := rarest_class(counts)) is None:
        return []
    rare, example = quoted(classes[rarest]), "`claims: [balanced_error, {metric: recall, by: class}]`"
    if len(classes) == 2:
        example = f"`claims: [{{metric: recall, at_least: 0.8}}, false_positive_rate]`, with {rare} as data.positive"
    return [
        f"The class {rare} is only {counts[rarest] / len(targets):.1%} of the rows, so a network can have a low error "
        f"and miss most of it. To certify more than the error, add {example}. {_NOW}"
    ]
