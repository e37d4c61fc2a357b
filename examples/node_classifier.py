"""NeighborMean in a node classifier. The features are noisy, but most neighbours share a class."""

import torch
from torch import Tensor, nn
from torch_geometric import seed_everything
from torch_geometric.utils import stochastic_blockmodel_graph

from pygkge.nn import NeighborMean


class Classifier(nn.Module):
    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.neighbors = NeighborMean(fan_out=16)
        self.head = nn.Linear(2 * in_channels, num_classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.head(torch.cat([x, self.neighbors(x, edge_index)], 1))


def main() -> float:
    seed_everything(0)
    y = torch.arange(3).repeat_interleave(200)
    edge_index = stochastic_blockmodel_graph([200] * 3, 0.005 + 0.08 * torch.eye(3))
    x = torch.randn(600, 16) + 0.25 * torch.randn(3, 16)[y]
    train_mask = torch.rand(600) < 0.5

    model = Classifier(16, 3)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(50):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x, edge_index)[train_mask], y[train_mask]).backward()
        optimizer.step()
    return (model.eval()(x, edge_index).argmax(1) == y)[~train_mask].float().mean().item()


if __name__ == "__main__":
    print(f"test accuracy {main():.3f}")
