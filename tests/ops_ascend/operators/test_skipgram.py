import torch

import ops_ascend as ops


def test_skip_gram_finds_communities_and_repeats_itself():
    # Nodes 0 to 59 form three communities, by their id modulo 3. Node 60 has no edge.
    torch.manual_seed(0)
    src = torch.arange(60).repeat(10)
    dst = src % 3 + 3 * torch.randint(20, (600,))
    walks = ops.random_walk(ops.Graph.from_edges(src, dst, 61, 61), torch.arange(61).repeat(5), 15)

    embeddings = ops.skip_gram(walks, 61, dim=16, epochs=5, seed=2)
    nearest = torch.cdist(embeddings[:60], embeddings[:60]).topk(6, largest=False).indices
    assert (nearest % 3 == torch.arange(60).unsqueeze(1) % 3).all()
    assert not embeddings[60].any()
    assert torch.equal(embeddings, ops.skip_gram(walks, 61, dim=16, epochs=5, seed=2))
