"""The catalogue of built-in datasets and their cache directory. Imports neither torch nor pandas."""

import os
from dataclasses import dataclass, field
from pathlib import Path

lazy import pooch

SPLIT_FILES = ("train.txt", "valid.txt", "test.txt")

_CONVE = "https://github.com/TimDettmers/ConvE/raw/f3c0eb286025410fa5b4c04696c918264163d0ca"
_ROTATE = (
    "https://raw.githubusercontent.com/DeepGraphLearning/KnowledgeGraphEmbedding"
    "/2e440e0f9c687314d5ff67ead68ce985dc446e3a/data"
)
_CODEX = "https://raw.githubusercontent.com/tsafavi/codex/3132e426c2a6b643b70bad679905a3a6270be440/data"


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The metadata and download source of a built-in dataset."""

    name: str
    sizes: tuple[int, int, int, int, int]
    """The numbers of entities, relations, and train, valid and test triples."""
    terms: str
    credit: str
    url: str = ""
    downloads: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file under ``url``: one archive, or the text files themselves."""

    @property
    def directory(self) -> Path:
        """The dataset's cache directory, which may not exist yet."""
        return find_dataset_directory(self.name) or get_data_home() / self.name

    @property
    def is_cached(self) -> bool:
        """Whether the dataset can be loaded without a download."""
        return not self.downloads or all((self.directory / name).is_file() for name in SPLIT_FILES)


DATASETS = (
    Dataset(
        name="YAGO3-10",
        sizes=(123_182, 37, 1_079_040, 5_000, 5_000),
        terms="CC BY (not confirmed)",
        credit="Mahdisoltani, Biega and Suchanek 2015; split by Dettmers et al. 2018",
        url=_CONVE,
        downloads={"YAGO3-10.tar.gz": "9a3bdd5fd08c064bd4b9ffdbe972f37ba0b8799f4e9f868ff70f5d2f5331fb92"},
    ),
    Dataset(
        name="FB15k-237",
        sizes=(14_541, 237, 272_115, 17_535, 20_466),
        terms="Microsoft Research Data License (research, non-commercial)",
        credit="Toutanova and Chen 2015",
        url=_CONVE,
        downloads={"FB15k-237.tar.gz": "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"},
    ),
    Dataset(
        name="WN18RR",
        sizes=(40_943, 11, 86_835, 3_034, 3_134),
        terms="WordNet 3.0 licence",
        credit="Dettmers et al. 2018",
        url=_CONVE,
        downloads={"WN18RR.tar.gz": "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"},
    ),
    Dataset(
        name="FB15k",
        sizes=(14_951, 1_345, 483_142, 50_000, 59_071),
        terms="CC BY 2.5",
        credit="Bordes et al. 2013",
        url=f"{_ROTATE}/FB15k",
        downloads={
            "train.txt": "f9cdfd2685f6483bd3a499d433919b15d62f0715c6cf18b2ca30c2aa5c47a704",
            "valid.txt": "471929cde9cf74b1caa8348c2b601c8010d6b2f2a56bae49b4ebfd14c9bce855",
            "test.txt": "5b60b4de325482c3368e22d0b7452d465b09a610fea0ce3768d8b1e8b5a7e42a",
        },
    ),
    Dataset(
        name="WN18",
        sizes=(40_943, 18, 141_442, 5_000, 5_000),
        terms="WordNet 3.0 licence",
        credit="Bordes et al. 2014",
        url=f"{_ROTATE}/wn18",
        downloads={
            "train.txt": "24c9b02dc57d3ae8ca8467ce355995edee7be8eddc3bd070ee34d3c6fc3c95eb",
            "valid.txt": "13347bfb5e17d1cae003e0bfe29b4716d3ab748e8cfb6af997138d37da3a51dc",
            "test.txt": "d22c19d176d4ba6a6f0d0c6bfce39ab3c16e3b20e1df6f9efe0d9ed86542fa10",
        },
    ),
    Dataset(
        name="Kinship",
        sizes=(104, 25, 8_544, 1_068, 1_074),
        terms="none stated",
        credit="Denham 1973, as prepared by Kemp et al. 2006",
        url=_CONVE,
        downloads={"kinship.tar.gz": "a3cb9ca67213eb38133aebc12901195e283d844ebd59f1a6cbf2d4fa12ced4e6"},
    ),
    Dataset(
        name="UMLS",
        sizes=(135, 46, 5_216, 652, 661),
        terms="not confirmed",
        credit="US National Library of Medicine; as published by Dettmers et al. 2018",
        url=_CONVE,
        downloads={"umls.tar.gz": "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd"},
    ),
    Dataset(
        name="Nations",
        sizes=(14, 55, 1_592, 199, 201),
        terms="none stated",
        credit="Rummel 1999, as prepared by Kemp et al. 2006",
        url=_CONVE,
        downloads={"nations.tar.gz": "feb3e3e027103089934ea7dfb67d2048d8a43e65d6757a86f2e037acb66f640b"},
    ),
    Dataset(
        name="CoDEx-S",
        sizes=(2_034, 42, 32_888, 1_827, 1_828),
        terms="MIT",
        credit="Safavi and Koutra 2020",
        url=f"{_CODEX}/triples/codex-s",
        downloads={
            "train.txt": "64f93b7f314f3936a6f65739721429db3f6a7c8f5a1e1104ec3bb544f7434f59",
            "valid.txt": "3831c0e57daef03c3a18cdd1a72e370b496f696c5218883d35c7d2ab8a6a772c",
            "test.txt": "27127fcb34688c4778e88a39ef3c9b540807da846021e9d9685660ac1838aca1",
            "valid_negatives.txt": "c1d84860d6ee786419f1f118d0e9479c6614283b3e267afc158734389036901f",
            "test_negatives.txt": "d3fb32c41f3be26d09484ace571965806f1ade0ca712551b0de684c283cdbb22",
        },
    ),
    Dataset(name="demo", sizes=(497, 11, 3_380, 423, 423), terms="MIT", credit="generated by pygkge"),
)


def get_data_home() -> Path:
    """Return the root of the data cache: ``PYGKGE_DATA``, or else the user's cache directory."""
    if home := os.environ.get("PYGKGE_DATA"):
        return Path(home).expanduser()
    return Path(pooch.os_cache("pygkge"))


def find_dataset(name: str) -> Dataset | None:
    """Return the built-in dataset ``name``, ignoring case."""
    return next((dataset for dataset in DATASETS if dataset.name.casefold() == name.casefold()), None)


def find_dataset_directory(name: str) -> Path | None:
    """Return the data home's subdirectory ``name``, ignoring case but preferring an exact match."""
    matches = [path for path in get_data_home().glob("*/") if path.name.casefold() == name.casefold()]
    return min(matches, key=lambda path: (path.name != name, path.name), default=None)


def list_datasets() -> list[dict[str, str | int | bool]]:
    """Return one JSON-serialisable row per built-in dataset."""
    return [
        {
            "name": dataset.name,
            **dict(zip(("entities", "relations", "train", "valid", "test"), dataset.sizes, strict=True)),
            "cached": dataset.is_cached,
            "terms": dataset.terms,
            "credit": dataset.credit,
        }
        for dataset in DATASETS
    ]
