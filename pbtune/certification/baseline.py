"""The best constant guess, which a certificate should beat."""

import numpy as np

from pbtune.certification import metrics
from pbtune.certification.sample import Sample
from pbtune.theory.losses import Loss


def baseline_risk(loss: Loss, sample: Sample) -> float:
    """The error of always guessing the commonest class, or the clipped loss of always predicting the median."""
    guess = np.bincount(sample.targets).argmax() if loss.zero_one else np.median(sample.targets)
    return metrics.error(loss).measure(np.full(len(sample), guess), sample).risk * loss.clip
