"""This package turns a predictor's outputs on the bound rows into statements about its true performance.

It knows nothing of studies, folders or Ray. `drawn` and `undrawn` say what each kind of network may spend,
and only `drawn` needs torch.
"""
