"""A graph attention layer (Velickovic and others, 2018), checked against plain PyTorch."""

import torch
from torch import nn

from fastsoftmax.torch import segment_softmax


class GraphAttention(nn.Module):
    def __init__(self, n_features, n_heads, width):
        super().__init__()
        self.project = nn.Linear(n_features, n_heads * width, bias=False)
        self.attend = nn.Parameter(torch.randn(2, n_heads, width))

    def forward(self, nodes, source, target, softmax=segment_softmax):
        h = self.project(nodes).unflatten(1, self.attend.shape[1:])
        as_source, as_target = (h * self.attend[:, None]).sum(-1)
        scores = nn.functional.leaky_relu(as_source[source] + as_target[target], 0.2)
        attention = softmax(scores, target)  # Each node's incoming edges add up to 1.
        return torch.zeros_like(h).index_add(0, target, attention[..., None] * h[source])


def plain_softmax(scores, target):
    places, by_node = target[:, None].expand_as(scores), scores.new_zeros(n_nodes, scores.shape[1])
    tops = by_node.scatter_reduce(0, places, scores.detach(), "amax", include_self=False)
    terms = (scores - tops[target]).exp()
    return terms / by_node.index_add(0, target, terms)[target]


torch.manual_seed(0)
n_nodes, n_edges = 2000, 30_000
nodes, layer = torch.randn(n_nodes, 32), GraphAttention(32, n_heads=8, width=8)
source = torch.randint(n_nodes, (n_edges,))
target = (n_nodes * torch.rand(n_edges) ** 3).long()  # A few nodes are hubs.

ours, plain = (
    torch.autograd.grad(layer(nodes, source, target, softmax).square().sum(), layer.parameters())
    for softmax in (segment_softmax, plain_softmax)
)
error = max((a - b).norm() / b.norm() for a, b in zip(ours, plain, strict=True))
print(f"relative difference between the gradients: {error:.8f}")
