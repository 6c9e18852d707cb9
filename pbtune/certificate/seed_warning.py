"""The warning that studies give of each other if they were declared together, one for each seed."""

import math
from collections.abc import Sequence
from decimal import ROUND_FLOOR

from pbtune.certificate.wording import rounded_up
from pbtune.common.caveats import Caveat, WarningId
from pbtune.common.spelling import listed
from pbtune.store.records import Document


def warning_of_seeds(names: Sequence[str], settings: Document) -> Caveat:
    """Return the warning for studies that were declared together, one for each seed.

    Each study is false with probability at most delta / 2^extra_bits, and the union bound adds those up.
    """
    count, delta, bits = len(names), settings["certificate"]["delta"], settings["certificate"]["extra_bits"]
    together = 1 - count * delta / 2**bits
    if math.log2(count) <= bits:
        picking = f"With extra_bits at {bits:g}, they also hold together, so you may pick any of them."
    else:
        level = f"only {rounded_up(round(100 * together, 9), 3, ROUND_FLOOR)}%" if together > 0 else "no"
        picking = (
            f"To pick one by its result is another look at the same rows, and leaves {level} confidence. To keep the "
            f"stated level, run `pbtune certify` on fresh rows, or set certificate.extra_bits to "
            f"{math.ceil(100 * math.log2(count)) / 100:g} before any seed runs."
        )
    text = (
        f"These rows serve {count:,} studies that were fixed together, one for each seed: {listed(names)}. Each "
        f"certificate holds by itself, so report them all; their mean is a summary, and no certificate. {picking} "
        "Nothing here pays for a further study with other settings."
    )
    return Caveat(WarningId.SIBLING_STUDIES, text)
