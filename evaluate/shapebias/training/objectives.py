"""The losses, always in float32."""

import torch
import torch.nn.functional as F


def nt_xent(views: torch.Tensor, temperature: float) -> torch.Tensor:
    """SimCLR's loss (Chen et al. 2020, eq. 1) for (2, N, D) embeddings, where `views[0, i]` matches `views[1, i]`."""
    rows = F.normalize(views.float().flatten(0, 1), eps=1e-6)
    index = torch.arange(len(rows), device=rows.device)
    logits = (rows @ rows.T / temperature).masked_fill(index[:, None] == index, -torch.inf)
    return F.cross_entropy(logits, (index + len(rows) // 2) % len(rows))
