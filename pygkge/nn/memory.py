"""The relational memory layer."""

import torch
from torch import Tensor, nn


def _compute_dot_products(left: Tensor, right: Tensor) -> Tensor:
    """Broadcast over all but the last dimension. The compiler fuses a product and a sum, but no einsum."""
    if torch.compiler.is_compiling():
        return (left * right).sum(-1)
    return torch.einsum("...d,...d->...", left, right)


class RelationalMemory(nn.Module):
    """The relational memory core of "Relational Recurrent Neural Networks" (Santoro et al. 2018).

    A step updates the slots ``M`` with an input ``x``, both of size ``N = heads * head_size``::

        A  = attention of M over [M; x]        q, k, v = LayerNorm([M; x] W)
        M1 = LayerNorm(M + A);   M2 = LayerNorm(M1 + MLP(M1))
        i, f = G_x x + G_m tanh(M)
        M  = sigmoid(i) tanh(M2) + sigmoid(f + 1) M

    It is computed as ``step(memory, project(x))``. Leading dimensions broadcast, so that for all pairs of
    memories and inputs, each memory and each input is projected once.

    Args:
        heads: Number of attention heads.
        head_size: Size of each head.
        slots: Number of memory slots.
        mlp_layers: Depth of the MLP.
        gates: ``"unit"`` gates each channel, ``"slot"`` each slot, and with ``"none"``, ``M = M2``.
    """

    def __init__(self, heads: int, head_size: int, slots: int = 1, mlp_layers: int = 2, gates: str = "unit"):
        super().__init__()
        self.heads, self.slots, self.size = heads, slots, heads * head_size
        size = self.size
        self.gate_size = {"unit": size, "slot": 1, "none": 0}[gates]
        self.qkv = nn.Sequential(nn.Linear(size, 3 * size), nn.LayerNorm(3 * size))
        layers = [module for _ in range(mlp_layers) for module in (nn.Linear(size, size), nn.ReLU(True))]
        self.mlp = nn.Sequential(*layers[:-1])
        self.attention_norm, self.mlp_norm = nn.LayerNorm(size), nn.LayerNorm(size)
        if self.gate_size:
            self.input_gates = nn.Linear(size, 2 * self.gate_size)
            self.memory_gates = nn.Linear(size, 2 * self.gate_size, bias=False)

    def reset_parameters(self) -> None:
        """Reinitialise all learnable parameters."""
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.LayerNorm):
                module.reset_parameters()

    def create_initial_memory(self, reference: Tensor) -> Tensor:
        """Return the constant initial memory ``[slots, N]``, with the device and dtype of ``reference``."""
        return torch.eye(self.slots, self.size, device=reference.device, dtype=reference.dtype)

    def forward(self, sequence: Tensor) -> Tensor:
        """Return the memories ``[..., steps, slots, N]`` after each input ``[..., steps, N]``."""
        states = [self.create_initial_memory(sequence)]
        for projected in self.project(sequence).unbind(-2):
            states.append(self.step(states[-1], projected))
        return torch.stack(states[1:], -3)

    def project(self, x: Tensor) -> Tensor:
        """Return the key, value and gate logits of ``x`` ``[..., N]``, concatenated."""
        key_and_value = self.qkv(x)[..., self.size :]
        return torch.cat([key_and_value, self.input_gates(x)], -1) if self.gate_size else key_and_value

    def step(self, memory: Tensor, projected: Tensor) -> Tensor:
        """Return the next memory ``[..., slots, N]``, where ``projected`` is from :meth:`project`."""
        sizes = [self.size, self.size, self.gate_size, self.gate_size]
        key, value, input_gate, forget_gate = projected.unsqueeze(-2).split(sizes, -1)
        updated = self.attention_norm(memory + self._attend(memory, key, value))
        updated = self.mlp_norm(updated + self.mlp(updated))
        if not self.gate_size:
            return updated
        input_logit, forget_logit = self.compute_memory_gates(memory)
        retained = (forget_logit + forget_gate).sigmoid_() * memory
        return torch.addcmul(retained, (input_logit + input_gate).sigmoid_(), updated.tanh())

    def compute_memory_gates(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the memory's terms of the input and forget gate logits, each ``[..., slots, gate_size]``."""
        input_logit, forget_logit = self.memory_gates(memory.tanh()).chunk(2, -1)
        return input_logit, forget_logit + 1

    def attend_slots(self, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Compute self-attention over ``M`` alone.

        Returns the scaled queries and the output, both ``[..., slots, heads, head_size]``, and the logsumexp
        of the attention logits, ``[..., slots, heads]``.
        """
        query, key, value = (part.unflatten(-1, (self.heads, -1)) for part in self.qkv(memory).chunk(3, -1))
        query = query * query.size(-1) ** -0.5
        logits = torch.einsum("...shd,...thd->...sht", query, key)
        attended = torch.einsum("...sht,...thd->...shd", logits.softmax(-1).to(value.dtype), value)
        return query, attended, logits.logsumexp(-1)

    def _attend(self, memory: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attention over ``[M; x]`` interpolates, by a sigmoid, between attention over ``M`` and ``x``."""
        query, attended, slot_logsumexp = self.attend_slots(memory)
        key, value = (part.unflatten(-1, (self.heads, -1)) for part in (key, value))
        input_weight = (_compute_dot_products(query, key) - slot_logsumexp).sigmoid().unsqueeze(-1)
        return torch.addcmul(attended, input_weight, value - attended).flatten(-2)
