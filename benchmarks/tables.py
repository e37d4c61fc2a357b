"""The cells of each table and figure, with the figures that the papers print."""

from dataclasses import dataclass, field, replace

from benchmarks.experiment import Cell

METRICS = ("mr", "mrr", "hits@10", "hits@3", "hits@1")
"""In the order of the neighbour paper's columns."""
PUBLISHED = {
    "WN18": {
        "transe": (None, 0.495, 0.943, 0.888, 0.113),
        "distmult": (902, 0.822, 0.936, 0.914, 0.728),
        "complex": (None, 0.941, 0.947, 0.936, 0.936),
        "Gaifman": (352, None, 0.939, None, 0.761),
        "analogy": (None, 0.942, 0.947, 0.944, 0.939),
        "rgcn": (None, 0.814, 0.964, 0.929, 0.697),
        "conve": (374, 0.943, 0.956, 0.946, 0.935),
        "conve-neighbor": (293, 0.954, 0.962, 0.951, 0.942),
    },
    "FB15k": {
        "transe": (None, 0.463, 0.749, 0.578, 0.297),
        "distmult": (97, 0.654, 0.824, 0.733, 0.546),
        "complex": (None, 0.692, 0.840, 0.759, 0.599),
        "Gaifman": (75, None, 0.842, None, 0.692),
        "analogy": (None, 0.725, 0.854, 0.785, 0.646),
        "rgcn": (None, 0.696, 0.842, 0.760, 0.601),
        "conve": (51, 0.657, 0.831, 0.723, 0.558),
        "conve-neighbor": (47, 0.717, 0.884, 0.788, 0.711),
    },
    "WN18RR": {
        "transe": (None, 0.23, 0.52, 0.36, 0.06),
        "distmult": (5110, 0.43, 0.49, 0.44, 0.39),
        "complex": (5261, 0.44, 0.51, 0.46, 0.41),
        "rgcn": (None,) * 5,
        "conve": (4187, 0.43, 0.52, 0.44, 0.40),
        "conve-neighbor": (3245, 0.47, 0.51, 0.47, 0.44),
    },
    "FB15k-237": {
        "transe": (None, 0.310, 0.495, 0.345, 0.218),
        "distmult": (254, 0.241, 0.419, 0.263, 0.155),
        "complex": (339, 0.247, 0.428, 0.275, 0.158),
        "rgcn": (None, 0.248, 0.417, 0.258, 0.153),
        "conve": (244, 0.325, 0.501, 0.356, 0.237),
        "conve-neighbor": (189, 0.427, 0.615, 0.466, 0.333),
    },
    "YAGO3-10": {
        "distmult": (5926, 0.34, 0.54, 0.38, 0.24),
        "complex": (6351, 0.36, 0.55, 0.40, 0.26),
        "conve": (1676, 0.44, 0.62, 0.49, 0.35),
        "conve-neighbor": (1396, 0.47, 0.65, 0.54, 0.43),
    },
}
PAPERS_TRAINING = {"loss": "bce", "scoring": "1-n", "answers_per_row": 0, "filters": 32}
CONVOLUTION, RELATIONS = {"aggregation": "convolution", "fan_out": 8}, {"neighbor_relations": True}
SWEEP_CENTER = {"dim": 200, "filters": 4, "epochs": 5, "validations": 1}


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[Cell]
    """One for each seed; none if the row is only quoted."""
    published: dict[str, float] = field(default_factory=dict)
    protocol: str = "both"
    """The directions that the published figures most probably rank: "both" or "tail"."""
    result_key: str = "test"


def _name_metrics(*values: float | None) -> dict[str, float]:
    return {name: value for name, value in zip(METRICS, values, strict=False) if value is not None}


def _repeat_over_seeds(cell: Cell, seed_count: int = 3) -> list[Cell]:
    return [replace(cell, seed=seed) for seed in range(seed_count)]


def _create_dataset_rows(dataset: str) -> list[Row]:
    rows = []
    for model, figures in (PUBLISHED[dataset] | {"conve-fusion": ()}).items():
        cells = _repeat_over_seeds(Cell(dataset, model), SEED_COUNTS.get((dataset, model), 1))
        is_tail_only = model == "conve-neighbor" and dataset != "YAGO3-10"
        rows.append(
            Row(
                f"{dataset}: {model}",
                [] if model == "Gaifman" else cells,
                _name_metrics(*figures),
                "tail" if is_tail_only else "both",
            )
        )
    return rows


def _create_ablation_row(label: str, cells: list[Cell], *figures: float) -> Row:
    return Row(label, cells, _name_metrics(*figures), "tail")


def _create_neighbor_cell(variant: str, **settings: object) -> Cell:
    return Cell("FB15k-237", "conve-neighbor", variant, settings)


def _create_sweep_rows(setting: str, values: list[int]) -> list[Row]:
    def create_cell(value: int) -> Cell:
        settings = SWEEP_CENTER | {setting: value}
        return _create_neighbor_cell(
            "dim{dim}-filters{filters}-epochs{epochs}".format(**settings), **settings
        )

    return [Row(str(value), [create_cell(value)]) for value in values]


def _create_rmcnn_rows(dataset: str, whole: tuple[float, ...], memory_only: tuple[float, ...]) -> list[Row]:
    sample_sizes = (100, 1000) if dataset == "FB15k-237" else ()
    cell = Cell(dataset, "rmcnn", sampled_negative_counts=sample_sizes)
    memory = Cell(dataset, "rmcnn", "memory", {"dimension_conversion": False})
    return [
        Row(f"{dataset}: rmcnn", [cell], _name_metrics(None, *whole)),
        Row(f"{dataset}: memory only", [memory], _name_metrics(None, *memory_only)),
        Row(
            f"{dataset}: dimension conversion only", [Cell(dataset, "rmcnn", "conversion", {"memory": False})]
        ),
        *(
            Row(
                f"{dataset}: rmcnn, against {count} random entities", [cell], result_key=f"test_among_{count}"
            )
            for count in sample_sizes
        ),
    ]


def _create_end_to_end_rows(dataset: str, published_mrr: float) -> list[Row]:
    variants = [
        ("last quarter end to end", "end-to-end", {"end_to_end_share": 0.25}),
        ("hard negatives", "hard-negatives", {"hard_negatives": True}),
    ]
    return [
        Row(f"{dataset}: {label}", [Cell(dataset, "rmcnn", variant, settings)], {"mrr": published_mrr})
        for label, variant, settings in variants
    ]


SOFTPLUS = Cell("Kinship", "rmcnn", "softplus", {"loss": "softplus"})
SEED_COUNTS = {("FB15k-237", "conve"): 3, ("FB15k-237", "conve-neighbor"): 3}
RAW, POOLING = (233.73, 0.4041, 0.6003, 0.4468, 0.3041), (189.25, 0.4270, 0.6149, 0.4657, 0.3329)
TABLES: dict[str, tuple[str, list[Row]]] = {
    "table1": ("Table 1: WN18 and FB15k", _create_dataset_rows("WN18") + _create_dataset_rows("FB15k")),
    "table2": (
        "Table 2: WN18RR and FB15k-237",
        _create_dataset_rows("WN18RR") + _create_dataset_rows("FB15k-237"),
    ),
    "table3": ("Table 3: YAGO3-10", _create_dataset_rows("YAGO3-10")),
    "table4": (
        "Table 4: neighbours on FB15k-237",
        [
            _create_ablation_row("raw", _repeat_over_seeds(Cell("FB15k-237", "conve")), *RAW),
            _create_ablation_row(
                "convolution",
                _repeat_over_seeds(_create_neighbor_cell("convolution", **CONVOLUTION)),
                *(201.61, 0.4234, 0.6083, 0.4657, 0.3285),
            ),
            _create_ablation_row(
                "convolution + relation",
                _repeat_over_seeds(_create_neighbor_cell("convolution-relation", **CONVOLUTION, **RELATIONS)),
                *(256.05, 0.4090, 0.5942, 0.4506, 0.3156),
            ),
            _create_ablation_row(
                "pooling + relation",
                _repeat_over_seeds(_create_neighbor_cell("pooling-relation", **RELATIONS)),
                *(216.94, 0.4073, 0.5980, 0.4452, 0.3134),
            ),
            _create_ablation_row("pooling", _repeat_over_seeds(_create_neighbor_cell("")), *POOLING),
            _create_ablation_row(
                "raw, BCE, 32 filters", [Cell("FB15k-237", "conve", "bce", PAPERS_TRAINING)], *RAW
            ),
            _create_ablation_row(
                "pooling, BCE, 32 filters", [_create_neighbor_cell("bce", **PAPERS_TRAINING)], *POOLING
            ),
            _create_ablation_row(
                "pooling, neighbours only", [_create_neighbor_cell("neighbors-only", neighbor_only=True)]
            ),
            _create_ablation_row(
                "conve-fusion, without links",
                [Cell("FB15k-237", "conve-fusion", "no-links", {"neighbor_links": False})],
            ),
        ],
    ),
    "figure2": ("Figure 2: dimension", _create_sweep_rows("dim", [20, 50, 100, 200, 500, 1000])),
    "figure3": ("Figure 3: channels", _create_sweep_rows("filters", [4, 8, 16, 32, 64, 160])),
    "figure4": ("Figure 4: epochs", _create_sweep_rows("epochs", [5, 10, 20, 40, 60])),
    "rmcnn": (
        "RMCNN",
        [
            *_create_rmcnn_rows("Kinship", (0.872,), (0.854,)),
            Row("Kinship: softplus loss", [SOFTPLUS], {"mrr": 0.872}),
            *_create_rmcnn_rows("FB15k-237", (0.358, 0.535), (0.349, 0.529)),
            *_create_end_to_end_rows("FB15k-237", 0.358),
            *_create_rmcnn_rows("WN18RR", (0.473, 0.540), (0.463, 0.531)),
            *_create_end_to_end_rows("WN18RR", 0.473),
            *_create_rmcnn_rows("YAGO3-10", (0.557,), (0.521,)),
        ],
    ),
}
