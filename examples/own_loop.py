"""Train a pygkge model in a custom loop, like any PyG model, and then query it by entity name."""

import torch

import pygkge

torch.manual_seed(0)
graph = pygkge.load_graph("demo")
model = pygkge.create_model("conve-neighbor", graph, dim=36, filters=4)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for _ in range(6):
    for head, relation, tail in model.loader(*graph.train.T, batch_size=256, shuffle=True):
        optimizer.zero_grad()
        model.loss(head, relation, tail).backward()
        optimizer.step()

run = pygkge.create_run(model)
print(f"test MRR {run.metrics['test']['both']['mrr']:.3f}")
print(run.predict(head="Noah Abbott", relation="speaks", top=3))
