"""Turns a network's predictions on the bound rows into statements about its true risk.

It knows nothing of studies, folders or Ray. `holdout` and `drawn` each select, certify and verify one kind of
network, and only `drawn` needs torch.
"""
