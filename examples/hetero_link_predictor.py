"""Both layers in a heterogeneous link predictor. Each user buys the items of one genre."""

import torch
from torch import Tensor, nn
from torch_geometric import seed_everything
from torch_geometric.nn import HeteroConv

from pygkge.nn import NeighborConv, NeighborMean

USERS, ITEMS, GENRES, DIM = 120, 60, 4, 16
BUYS, BOUGHT_BY = ("user", "buys", "item"), ("item", "bought_by", "user")


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users = nn.Parameter(0.1 * torch.randn(USERS, DIM))
        self.items = nn.Parameter(0.1 * torch.randn(ITEMS, DIM))
        self.conv = HeteroConv({BUYS: NeighborMean(), BOUGHT_BY: NeighborConv(DIM)})

    def forward(self, buys: Tensor, hide: Tensor) -> Tensor:
        """Score every item for every user, without the edges where the mask ``hide`` is true."""
        out = self.conv(
            {"user": self.users, "item": self.items},
            {BUYS: buys, BOUGHT_BY: buys.flip(0)},
            hide_dict={BUYS: hide, BOUGHT_BY: hide},
        )
        return out["user"] @ (self.items + out["item"]).T


def main() -> float:
    seed_everything(0)
    same_genre = torch.arange(USERS)[:, None] % GENRES == torch.arange(ITEMS) % GENRES
    buys = (same_genre & (torch.rand(USERS, ITEMS) < 0.5)).nonzero().T
    test_mask = torch.rand(buys.size(1)) < 0.2

    model = Recommender()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(40):
        # Target edges must be masked from message passing.
        target_mask = ~test_mask & (torch.rand(len(test_mask)) < 0.3)
        user, item = buys[:, target_mask]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(buys, hide=test_mask | target_mask)[user], item).backward()
        optimizer.step()

    user, item = buys[:, test_mask]
    top_items = model.eval()(buys, hide=test_mask)[user].topk(20).indices
    return (top_items == item[:, None]).any(1).float().mean().item()


if __name__ == "__main__":
    print(f"test hits@20 {main():.3f} (chance is {20 / ITEMS:.3f})")
