"""SimGCL against the paper's equations, written with dense matrices."""

import torch
import torch.nn.functional as F
from torch.testing import assert_close

from gnn_ascend.models.simgcl import SimGCL


def test_its_losses_and_their_gradient_are_the_paper_s():
    torch.manual_seed(0)
    users, items = (torch.rand(6, 9) < 0.5).nonzero().T
    model = SimGCL(6, 9, users, items, dim=4, layers=2, noise=0.3, contrast=0.5, l2=0.01)
    model.initialise()
    batch = users[::2], items[::2], torch.randint(9, (len(users[::2]),))
    torch.manual_seed(1)
    losses = model.loss(*batch)

    adjacency = torch.zeros(15, 15).index_put_((users, items + 6), torch.ones(()))
    adjacency = adjacency + adjacency.T
    scale = adjacency.sum(1).clamp(min=1).rsqrt()
    embedding = model.embedding.detach().clone().requires_grad_()

    def propagated(noise):
        layer, layers = embedding, []
        for _ in range(2):
            layer = scale[:, None] * (adjacency @ (scale[:, None] * layer))
            if noise:
                layer = layer + noise * layer.sign() * F.normalize(torch.rand(15, 4), dim=1)
            layers.append(layer)
        return torch.stack(layers).mean(0)

    torch.manual_seed(1)
    plain, first, second = propagated(0), propagated(0.3), propagated(0.3)
    nodes = torch.stack([batch[0], batch[1] + 6, batch[2] + 6])
    user, item, negative = plain[nodes]
    bpr = -F.logsigmoid((user * (item - negative)).sum(1)).mean() + 0.005 * embedding[nodes].square().sum() / len(user)
    contrastive = 0
    for distinct in (nodes[0].unique(), nodes[1].unique()):
        cosines = F.normalize(first[distinct], dim=1) @ F.normalize(second[distinct], dim=1).T
        contrastive = contrastive + 0.5 * F.cross_entropy(cosines / 0.2, torch.arange(len(distinct)))

    assert_close(losses, {"bpr": bpr, "contrastive": contrastive})
    assert_close(
        torch.autograd.grad(sum(losses.values()), model.embedding), torch.autograd.grad(bpr + contrastive, embedding)
    )
