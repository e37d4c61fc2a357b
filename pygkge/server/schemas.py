"""The API's requests, responses and limits. Parameters have the names of ``Run``'s arguments."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pygkge.data.readers.source import MAX_LABEL_LENGTH

MAX_BODY_BYTES = 8 * 2**20
MAX_BATCH_SIZE = 1000
MAX_TOP = 1000
MAX_RESULT_ROWS = 10_000
"""Of one batch of predictions, and of one entity's facts."""
MAX_CANDIDATES = 100_000
MAX_SEARCH_LENGTH = 300

Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL_LENGTH, description="An id or a name.")]
Top = Annotated[int, Field(ge=1, le=MAX_TOP)]


class Request(BaseModel):
    """A misspelt parameter is an error. An integer is accepted as a label."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Row(BaseModel):
    """A row of a request's table: an object, or an array of head, relation and tail.

    Other keys are ignored, so a response's rows can be sent back.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def convert_array(cls, value: object) -> object:
        if not isinstance(value, list):
            return value
        if len(value) != 3:
            raise ValueError(f"expected head, relation and tail, not {len(value)} values")
        return dict(zip(("head", "relation", "tail"), value, strict=True))


class Triple(Row):
    """An object, or an array of head, relation and tail."""

    head: Label
    relation: Label
    tail: Label


class PartialTriple(Row):
    """Like a triple, with null for the part to predict."""

    head: Label | None = None
    relation: Label | None = None
    tail: Label | None = None


class Decision(Triple):
    label: bool = Field(description="Whether the triple is true.")


class CandidateFilter(Request):
    candidates: list[Label] | None = Field(None, max_length=MAX_CANDIDATES, description="Allowed answers.")
    node_type: Label | None = None


class RelationFilter(Request):
    relation: list[Label] | None = Field(None, max_length=MAX_BATCH_SIZE, description="By default, all.")


class PredictRequest(CandidateFilter):
    head: Label | None = None
    relation: Label | None = None
    tail: Label | None = None
    top: Top = 10
    include_known: bool = False
    explain: bool = False
    probability: bool = Field(True, description="If false, that field is omitted, which is much faster.")


class BatchPredictRequest(PredictRequest):
    queries: list[PartialTriple] | None = Field(None, min_length=1, max_length=MAX_BATCH_SIZE)

    @model_validator(mode="after")
    def check_result_size(self) -> Self:
        if (row_count := len(self.queries or ()) * self.top) > MAX_RESULT_ROWS:
            raise ValueError(f"queries times top is {row_count:,}, over the limit of {MAX_RESULT_ROWS:,}")
        return self


class ScoreRequest(Request):
    triples: list[Triple] = Field(min_length=1, max_length=MAX_BATCH_SIZE)
    explain: bool = False


class DiscoverRequest(RelationFilter, CandidateFilter):
    top: Top = 100
    explain: bool = False


class AuditRequest(RelationFilter):
    top: Top = 100


class RulesRequest(RelationFilter):
    top: Top = 50


class SimilarRequest(CandidateFilter):
    entity: Label
    top: Top = 10


class FactsRequest(RelationFilter):
    entity: Label
    top: int = Field(MAX_RESULT_ROWS, ge=1, le=MAX_RESULT_ROWS)


class EntitiesRequest(Request):
    q: str = Field("", max_length=MAX_SEARCH_LENGTH, description="Part of a name or an id.")
    top: Top = 10
    entity: list[Label] | None = Field(
        None, max_length=MAX_BATCH_SIZE, description="Look these up exactly, instead of searching."
    )


class RelationsRequest(Request):
    entity: Label | None = Field(None, description="Count only this entity's facts.")


class Error(BaseModel):
    detail: str = Field(description="The cause. For an unknown name, it lists the nearest names.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class GraphSummary(BaseModel):
    name: str
    model: str
    entity_count: int
    relation_count: int
    fact_count: int
    can_explain: bool
    undirected_relations: list[str]


class JobProgress(BaseModel):
    state: Literal["queued", "running"]
    completed: int
    total: int | None
    unit: str | None
    elapsed_seconds: float


class EntityRow(BaseModel):
    entity: str
    entity_name: str | None = None
    node_type: str | None = None
    fact_count: int


class RelationRow(BaseModel):
    relation: str
    relation_name: str | None = None
    fact_count: int


class FactRow(BaseModel):
    """The names are present if the graph has any."""

    head: str
    relation: str
    tail: str
    head_name: str | None = None
    relation_name: str | None = None
    tail_name: str | None = None


class PathEvidence(BaseModel):
    path: str
    triples: list[tuple[str, str, str]]
    confidence: float
    support: int


class SimilarityEvidence(BaseModel):
    text: str
    entity: str
    triples: list[tuple[str, str, str]]
    share: float


class AnswerRow(BaseModel):
    """``paths`` and the fields after it need ``explain``. A batch row with an unknown name has no score."""

    head: str | None
    relation: str | None
    tail: str | None
    head_name: str | None = None
    relation_name: str | None = None
    tail_name: str | None = None
    score: float | None
    probability: float | None = None
    known: bool
    query: int | None = Field(None, description="In a batch, the index of the query.")
    paths: list[PathEvidence] | None = None
    look_alikes: list[SimilarityEvidence] | None = None
    node_evidence: str | None = None
    reason: str | None = None
    objection: str | None = None


class AuditRow(FactRow):
    doubt: float
    probability: float | None
    replace: Literal["head", "tail"] | None
    replacement: str | None
    replacement_name: str | None = None
    replacement_probability: float | None
    reason: str


class RuleRow(BaseModel):
    relation: str
    rule: str
    confidence: float
    support: int
    length: int


class SimilarRow(BaseModel):
    entity: str
    entity_name: str | None = None
    similarity: float
    shared: int
    shares: str
