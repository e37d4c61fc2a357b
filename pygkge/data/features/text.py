"""Embeddings of the entities' names and descriptions."""

from dataclasses import dataclass

from torch import Tensor

from pygkge.errors import PygkgeError


@dataclass(frozen=True, eq=False, kw_only=True)
class TextEmbeddings:
    """Sentence embeddings of the text in ``columns``."""

    vectors: Tensor
    """``[num_entities, dim]`` float16 unit vectors; zeros for an entity without text."""
    columns: list[str]
    model: str
    """The encoder's hub name or directory."""
    name_only: Tensor | None = None
    """A mask of the rows encoded without a description. It is not saved with a run."""


def merge_text_embeddings(
    old: TextEmbeddings | None, new: TextEmbeddings | None, ids: Tensor, num_entities: int
) -> TextEmbeddings | None:
    """Return ``num_entities`` rows: ``old`` first, with the nonzero rows of ``new`` written to ``ids``."""
    if (first := old or new) is None:
        return None
    vectors = first.vectors.new_zeros(num_entities, first.vectors.shape[1])
    if old:
        vectors[: len(old.vectors)] = old.vectors
    if new:
        if new.model != first.model or new.vectors.shape[1] != vectors.shape[1]:
            raise PygkgeError(f"the old text was encoded by {first.model}, but the new text by {new.model}")
        has_new_text = new.vectors.any(1)
        if new.name_only is not None:  # A name alone does not replace an existing embedding.
            has_new_text &= ~(new.name_only & vectors.any(1)[ids])
        vectors[ids[has_new_text]] = new.vectors[has_new_text]
    return TextEmbeddings(vectors=vectors, columns=first.columns, model=first.model)
