"""Turns a predictor's outputs on the bound rows into statements about its true performance.

It knows nothing of studies, folders or Ray. `holdout`, `drawn` and `given` each select, certify and verify one kind
of network, and only `drawn` needs torch.
"""
