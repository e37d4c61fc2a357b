"""Converts PyG's ``x`` to attributes: a narrow one to numbers, and a wide one to principal components."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pygkge.data.features.attributes import Attributes, build_attributes
from pygkge.data.pyg.layout import get_hetero_node_ids
from pygkge.errors import PygkgeError
from pygkge.progress import log

MAX_NUMERIC_COLUMNS = 16
MAX_COMPONENTS = 128
_MAX_SAMPLE_ROWS = 50_000


def convert_node_features(
    data: Data | HeteroData, num_entities: int, old: Attributes | None
) -> Attributes | None:
    """Return the attributes for each ``x`` of ``data``, reusing any projection that ``old`` has for it."""
    if isinstance(data, HeteroData):
        stores = {
            f"{node_type}.x": (data[node_type].get("x"), ids)
            for node_type, ids in get_hetero_node_ids(data).items()
        }
    else:
        stores = {"x": (data.get("x"), torch.arange(num_entities))}
    numbers, blocks = dict[str, Tensor](), {}
    for name, (raw_x, ids) in stores.items():
        if raw_x is None or len(ids) == 0:
            continue
        if (x := _convert_to_matrix(raw_x)) is None or len(x) != len(ids):
            log.warning("left out %s, which is not a row of numbers for each of the %d nodes", name, len(ids))
            continue
        projection = old.projections.get(name) if old else None
        old_width = len(projection) - 1 if projection is not None else 0
        old_width += sum(column.startswith(f"{name}[") for column in old.number_names) if old else 0
        if old_width not in (0, x.shape[1]):
            raise PygkgeError(f"{name} has {x.shape[1]} columns, but the run's has {old_width}")
        if not old_width and _is_placeholder(x):
            continue
        if x.shape[1] <= MAX_NUMERIC_COLUMNS:
            table = torch.full([num_entities, x.shape[1]], torch.nan).double()
            table[ids] = x.to_dense().double().nan_to_num(torch.nan, torch.nan, torch.nan)
            numbers |= {f"{name}[{i}]": column for i, column in enumerate(table.T)}
            continue
        x, has_value = _impute_missing_values(x.float())
        projection = _fit_pca(x) if projection is None else projection
        block = torch.full([num_entities, projection.shape[1]], torch.nan)
        block[ids[has_value]] = (x @ projection[:-1] + projection[-1])[has_value]
        blocks[name] = block, projection
    return build_attributes(num_entities, numbers, {}, blocks, {})


def _convert_to_matrix(x: object) -> Tensor | None:
    """Return ``x`` as a dense or COO matrix on the CPU, or ``None`` if it is not numeric."""
    if hasattr(x, "to_torch_sparse_coo_tensor"):  # torch-sparse's class
        x = x.to_torch_sparse_coo_tensor()
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        x = torch.tensor(x)
    if not isinstance(x, Tensor) or x.dim() == 0 or x.numel() == 0 or x.is_meta:
        return None
    x = x.detach().cpu()
    return x.reshape(len(x), -1) if x.layout == torch.strided else x.to_sparse_coo().coalesce()


def _is_placeholder(x: Tensor) -> bool:
    """Return whether ``x`` is an identity matrix or the row indices, as given to featureless nodes."""
    if x.shape[1] == 1:
        return len(x) > 2 and x.to_dense().flatten().double().equal(torch.arange(len(x)).double())
    if x.shape[0] != x.shape[1] or (x.values() if x.is_sparse else x).count_nonzero() != len(x):
        return False
    x = x.to_sparse_coo()
    return x.indices()[0].equal(x.indices()[1]) and bool((x.values() == 1).all())


def _impute_missing_values(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``x`` with column means (zeros if sparse) for missing values, and a mask of non-empty rows."""
    if x.is_sparse:
        return x.nan_to_num(0, 0, 0), torch.ones(len(x), dtype=torch.bool)
    finite = x.isfinite()
    if not finite.all():
        x = x.where(finite, x.where(finite, torch.nan).nanmean(0).nan_to_num())
    return x, finite.any(1)


def _fit_pca(x: Tensor) -> Tensor:
    """Return the principal axes followed by a bias row, by subspace iteration.

    ``torch.pca_lowrank`` would densify a sparse matrix to centre it.
    """
    generator = torch.Generator().manual_seed(0)
    if len(x) > _MAX_SAMPLE_ROWS:
        x = x.index_select(0, torch.randperm(len(x), generator=generator)[:_MAX_SAMPLE_ROWS])
    mean = x.sum(0).to_dense() / len(x)
    axes = torch.randn(x.shape[1], min(MAX_COMPONENTS, *x.shape), generator=generator)
    for _ in range(4):
        scores = torch.linalg.qr(x @ axes - mean @ axes).Q
        axes = torch.linalg.svd(x.t() @ scores - mean.outer(scores.sum(0)), full_matrices=False).U
    return torch.cat([axes, -(mean @ axes)[None]])
