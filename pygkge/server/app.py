"""The routes. Each one validates its parameters, calls ``Run``, and returns the table's rows as JSON."""

import asyncio
import io
import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, FastAPI, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic_core import to_json

from pygkge import __version__
from pygkge.errors import PygkgeError
from pygkge.inference.export import to_records, write_csv
from pygkge.inference.lookup import create_relation_table
from pygkge.inference.predict import encode_relations
from pygkge.runs.run import Run
from pygkge.server import schemas
from pygkge.server.batching import ROLES, PredictionBatcher
from pygkge.server.jobs import JobCache, Records
from pygkge.server.security import SecurityMiddleware

STATIC_DIRECTORY = Path(__file__).parent / "static"
ASYNC_WAIT_SECONDS = 0.5
SHARED_TOP = 100
"""``discover`` and ``audit`` compute at least this many rows, so that all smaller requests share one job."""
MAX_REPORTED_ERRORS = 3
JOB_RESPONSES: dict[int | str, Any] = {202: {"model": schemas.JobProgress}}

type JobRequest = schemas.DiscoverRequest | schemas.AuditRequest
PreferHeader = Annotated[str, Header(description="With respond-async, an unfinished job gives status 202.")]


class TableResponse(JSONResponse):
    """A DataFrame or its records, as an array of rows. A number that is not finite becomes null."""

    def render(self, content: pd.DataFrame | Records) -> bytes:
        records = to_records(content) if isinstance(content, pd.DataFrame) else content
        return to_json(records, inf_nan_mode="null")


def create_app(run: Run, *, token: str | None = None) -> FastAPI:
    """Create the ASGI application that serves ``run``. No request changes the run or names a file.

    Args:
        run: The run that answers.
        token: The bearer token that ``/api/`` requires. With ``None``, only loopback hosts are served.
    """
    if token is not None and not (token and token.isascii() and token.isprintable() and " " not in token):
        raise PygkgeError("the token must be one or more printable ASCII characters, without spaces")
    # FastAPI's documentation pages load scripts from a CDN.
    app = FastAPI(title="pygkge", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(SecurityMiddleware, token=token)
    for router in (_create_lookup_router, _create_prediction_router, _create_review_router):
        app.include_router(router(run), prefix="/api", responses={"4XX": {"model": schemas.Error}})
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))

    @app.get("/", include_in_schema=False)
    async def get_page() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    @app.get("/health")
    async def get_health() -> schemas.Health:
        return schemas.Health()

    @app.exception_handler(PygkgeError)
    async def handle_input_error(_request: Request, error: PygkgeError) -> Response:
        return JSONResponse({"detail": str(error)}, 400)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return JSONResponse({"detail": "send the body as JSON, with Content-Type: application/json"}, 415)
        causes = [
            f"{'.'.join(map(str, cause['loc']))}: {cause['msg'].removeprefix('Value error, ')}"
            for cause in error.errors()[:MAX_REPORTED_ERRORS]
        ]
        return JSONResponse({"detail": "; ".join(causes)}, 422)

    return app


def _create_lookup_router(run: Run) -> APIRouter:
    router, graph = APIRouter(), run.graph

    @router.get("/graph")
    def get_graph_summary() -> schemas.GraphSummary:
        """The graph's name and size, and what ranks its answers."""
        return schemas.GraphSummary(
            name=graph.name,
            model=run.title,
            entity_count=graph.num_entities,
            relation_count=graph.num_relations,
            fact_count=int(create_relation_table(graph)["fact_count"].sum()),
            can_explain=run.config.paths,
            undirected_relations=graph.relations.decode(graph.undirected_relations),
        )

    @router.get("/entities", response_model=list[schemas.EntityRow])
    def search_entities(request: Annotated[schemas.EntitiesRequest, Query()]) -> Response:
        """The entities whose name or id contains each word of `q`."""
        if request.entity is not None:
            return TableResponse(run.search_index.create_table(graph.entities.encode(request.entity)))
        return TableResponse(run.search_entities(request.q, top=request.top))

    @router.get("/relations", response_model=list[schemas.RelationRow])
    def list_relations(request: Annotated[schemas.RelationsRequest, Query()]) -> Response:
        """The relations with their fact counts, largest first."""
        entity = None if request.entity is None else int(graph.entities.encode([request.entity]))
        return TableResponse(create_relation_table(graph, entity))

    @router.get("/facts", response_model=list[schemas.FactRow])
    def list_facts(request: Annotated[schemas.FactsRequest, Query()]) -> Response:
        """The known facts that have `entity` as head or tail."""
        return TableResponse(run.get_facts(**request.model_dump()))

    @router.get("/similar", response_model=list[schemas.SimilarRow])
    def list_similar_entities(request: Annotated[schemas.SimilarRequest, Query()]) -> Response:
        """The entities whose edges are most like those of `entity`."""
        return TableResponse(run.similar(**request.model_dump()))

    @router.get("/rules", response_model=list[schemas.RuleRow])
    def list_rules(request: Annotated[schemas.RulesRequest, Query()]) -> Response:
        """The strongest mined rules."""
        return TableResponse(run.rules(**request.model_dump()))

    return router


def _create_prediction_router(run: Run) -> APIRouter:
    router, batcher = APIRouter(), PredictionBatcher(run)

    @router.get("/predict", response_model=list[schemas.AnswerRow])
    async def predict_query(request: Annotated[schemas.PredictRequest, Query()]) -> Response:
        """Complete a triple from two of its parts, or from `head` or `tail` alone over all relations."""
        return TableResponse(await batcher.predict(request))

    @router.post("/predict", response_model=list[schemas.AnswerRow])
    def predict_batch(request: schemas.BatchPredictRequest) -> Response:
        """Complete each row of `queries`."""
        queries = [(row.head, row.relation, row.tail) for row in request.queries or ()] or None
        return TableResponse(run.predict(queries=queries, **request.model_dump(exclude={"queries"})))

    @router.post("/score", response_model=list[schemas.AnswerRow])
    def score_triples(request: schemas.ScoreRequest) -> Response:
        """The score and the probability of each row of `triples`."""
        triples = [(row.head, row.relation, row.tail) for row in request.triples]
        return TableResponse(run.score_table(triples, explain=request.explain))

    return router


def _create_review_router(run: Run) -> APIRouter:
    router, jobs = APIRouter(), JobCache()

    async def get_job_key(request: JobRequest) -> Hashable:
        relations = await asyncio.to_thread(encode_relations, run.graph, request.relation)
        options = request.model_dump_json(exclude={"relation", "top"})
        return type(request), tuple(relations.tolist()), max(request.top, SHARED_TOP), options

    async def respond_from_job(
        method: Callable[..., pd.DataFrame], request: JobRequest, prefer: str
    ) -> Response:
        key = await get_job_key(request)
        arguments = request.model_dump() | {"top": max(request.top, SHARED_TOP)}
        job = jobs.get_or_start(key, lambda: to_records(method(**arguments)))
        with suppress(Exception):  # A timeout gives status 202, and the job's own error is raised below.
            timeout = ASYNC_WAIT_SECONDS if "respond-async" in prefer else None
            await asyncio.wait_for(asyncio.wrap_future(job.future), timeout)
        if not job.future.done():
            return JSONResponse(job.get_progress().model_dump(), 202)
        if job.future.exception():
            jobs.discard(key, job)
        headers = {"Pygkge-Warnings": json.dumps(job.warnings)}
        return TableResponse(job.future.result()[: request.top], headers=headers)

    @router.get("/discover", response_model=list[schemas.AnswerRow], responses=JOB_RESPONSES)
    async def discover_facts(
        request: Annotated[schemas.DiscoverRequest, Query()], prefer: PreferHeader = ""
    ) -> Response:
        """The likeliest missing facts. The result is computed once and cached."""
        return await respond_from_job(run.discover, request, prefer)

    @router.get("/audit", response_model=list[schemas.AuditRow], responses=JOB_RESPONSES)
    async def audit_facts(
        request: Annotated[schemas.AuditRequest, Query()], prefer: PreferHeader = ""
    ) -> Response:
        """The facts likeliest to be wrong. The result is computed once and cached."""
        return await respond_from_job(run.audit, request, prefer)

    @router.delete("/discover", status_code=204)
    async def cancel_discover(request: Annotated[schemas.DiscoverRequest, Query()]) -> None:
        """Cancel the unfinished job that has these parameters."""
        jobs.cancel(await get_job_key(request))

    @router.delete("/audit", status_code=204)
    async def cancel_audit(request: Annotated[schemas.AuditRequest, Query()]) -> None:
        """Cancel the unfinished job that has these parameters."""
        jobs.cancel(await get_job_key(request))

    @router.post("/decisions", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    def format_decisions(decisions: list[schemas.Decision]) -> Response:
        """The decisions as the CSV that `pygkge update --decisions` reads. Nothing is stored."""
        buffer = io.BytesIO()
        write_csv(pd.DataFrame([row.model_dump() for row in decisions], columns=[*ROLES, "label"]), buffer)
        return Response(buffer.getvalue(), media_type="text/csv")

    return router
