"""A training loop of your own that ends in a certificate. It needs torch, numpy and scipy alone."""

import torch
from torch import nn

from pbtune.core import GaussianPosterior, bounded_cross_entropy

torch.manual_seed(0)
inputs = torch.randn(30_000, 10)
labels = (inputs[:, 0] * inputs[:, 1] > 0).long()
prior_rows, bound_rows = torch.arange(30_000).split([300, 29_700])  # split before anything is fitted

# The prior's mean is trained in any way you like, on the prior rows alone.
model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(60):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs[prior_rows]), labels[prior_rows]).backward()
    optimizer.step()

# The posterior may train on the bound rows: its divergence from the prior pays for that.
posterior = GaussianPosterior(model, variance=0.002)
optimizer = torch.optim.Adam(posterior.parameters(), lr=0.003)
for _ in range(10):
    for batch in bound_rows[torch.randperm(len(bound_rows))].split(256):
        risk = bounded_cross_entropy(posterior(inputs[batch]), labels[batch]).mean()
        optimizer.zero_grad()
        posterior.objective(risk, m=len(bound_rows)).backward()
        optimizer.step()

certificate = posterior.certify(inputs[bound_rows], labels[bound_rows], delta=0.05)
print(f"KL: {posterior.kl():.1f}. Error on the bound rows: {certificate.empirical_risk:.4f}")
print(f"With at least 95% confidence, the true error of certificate.network is at most {certificate.bound}")
