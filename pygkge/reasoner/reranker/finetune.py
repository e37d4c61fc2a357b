"""Fine-tune a pretrained reranker in place, with weight decay towards its initial parameters.

Each ``finetune_*`` function trains on ``examples[rows]``, keeps the parameters with the lowest loss on
``holdout``, and returns whether those differ from the initial ones.
"""

import copy

import torch
from torch import Tensor

from pygkge.ops.precision import create_cpu_autocast
from pygkge.progress import create_progress_bar
from pygkge.reasoner.reranker.examples import Examples
from pygkge.reasoner.reranker.model import Reranker

BATCH_SIZE, NUM_EVALUATIONS, MIN_ANSWERS = 128, 4, 10
EPOCHS, MIN_STEPS, MAX_EPOCHS, LINEAR_STEPS = 4, 300, 8, 120
FEW_STEPS = 80


def finetune_linear_terms(reranker: Reranker, examples: Examples, rows: Tensor, holdout: Examples) -> bool:
    """Fit only the linear weight of each feature and the per-query offset, which need few examples."""
    steps = min(LINEAR_STEPS, MAX_EPOCHS * -(-len(rows) // BATCH_SIZE))
    return _finetune_parameters(reranker, {"direct": 2.5e-2, "lacking": 2e-3}, steps, examples, rows, holdout)


def finetune_all_parameters(reranker: Reranker, examples: Examples, rows: Tensor, holdout: Examples) -> bool:
    """Fit all parameters for ``EPOCHS`` epochs, or up to ``MAX_EPOCHS`` if there are few examples."""
    steps_per_epoch = -(-len(rows) // BATCH_SIZE)
    steps = max(EPOCHS * steps_per_epoch, min(MIN_STEPS, MAX_EPOCHS * steps_per_epoch))
    return _finetune_parameters(
        reranker, {"direct": 1e-2, "relation": 1e-2, "": 2e-3}, steps, examples, rows, holdout
    )


def finetune_few_steps(reranker: Reranker, examples: Examples, rows: Tensor, holdout: Examples) -> bool:
    """Fit all parameters for at most ``FEW_STEPS`` steps, at higher learning rates."""
    steps = min(FEW_STEPS, MAX_EPOCHS * -(-len(rows) // BATCH_SIZE))
    return _finetune_parameters(
        reranker, {"direct": 2e-2, "relation": 4e-2, "": 8e-3}, steps, examples, rows, holdout
    )


def _finetune_parameters(
    reranker: Reranker,
    learning_rates: dict[str, float],
    steps: int,
    examples: Examples,
    rows: Tensor,
    holdout: Examples,
) -> bool:
    """Train each parameter at the first learning rate whose key prefixes its name; freeze the rest."""
    if min(int(examples.is_answer[rows].sum()), int(holdout.is_answer.sum())) < MIN_ANSWERS:
        return False
    groups: dict[str, list[Tensor]] = {prefix: [] for prefix in learning_rates}
    for name, parameter in reranker.named_parameters():
        prefix = next(filter(name.startswith, learning_rates), None)
        parameter.requires_grad_(prefix is not None)
        if prefix is not None:
            groups[prefix].append(parameter)
    initial_groups = [[parameter.detach().clone() for parameter in group] for group in groups.values()]
    optimizer = torch.optim.Adam([{"params": group} for group in groups.values()], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, list(learning_rates.values()), steps, pct_start=0.15, cycle_momentum=False
    )
    best_loss = _evaluate_losses(reranker, holdout).sum()
    best_state = copy.deepcopy(reranker.state_dict())
    improved = False
    batches: list[Tensor] = []
    with create_progress_bar("fitting the reranker", steps, "step") as bar:
        for step in range(1, steps + 1):
            batches = batches or list(rows[torch.randperm(len(rows))].split(BATCH_SIZE))
            with create_cpu_autocast():
                loss = examples[batches.pop()].compute_losses(reranker).sum()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(reranker.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            for group, initial_group in zip(optimizer.param_groups, initial_groups, strict=True):
                for parameter, initial in zip(group["params"], initial_group, strict=True):
                    # Weight decay towards the initial value.
                    parameter.data.lerp_(initial, min(group["lr"], 0.01))
            schedule.step()
            bar.update()
            is_evaluation_step = step * NUM_EVALUATIONS // steps > (step - 1) * NUM_EVALUATIONS // steps
            if is_evaluation_step and (loss := _evaluate_losses(reranker, holdout).sum()) < best_loss:
                best_loss, best_state, improved = loss, copy.deepcopy(reranker.state_dict()), True
    reranker.load_state_dict(best_state)
    return improved


def is_significantly_better(reranker: Reranker, other: Reranker, examples: Examples) -> bool:
    """Return whether ``reranker`` has a lower ranking loss than ``other``, by two standard errors."""
    examples = examples[examples.is_answer.any(1)]
    gain = _evaluate_losses(other, examples, 0) - _evaluate_losses(reranker, examples, 0)
    return bool(gain.sum() > 2 * (gain - gain.mean()).norm())


def has_lower_loss(reranker: Reranker, other: Reranker, examples: Examples) -> bool:
    """Return whether ``reranker`` has a lower ranking loss than ``other`` on ``examples``, by any margin."""
    return bool(_evaluate_losses(reranker, examples, 0).sum() < _evaluate_losses(other, examples, 0).sum())


@torch.no_grad()
def _evaluate_losses(reranker: Reranker, examples: Examples, *weight: float) -> Tensor:
    starts = range(0, len(examples), BATCH_SIZE)
    return torch.cat(
        [torch.empty(0), *(examples[i : i + BATCH_SIZE].compute_losses(reranker, *weight) for i in starts)]
    )
