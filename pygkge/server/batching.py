"""Dynamic batching: queries that arrive while a batch is being computed form the next batch."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from starlette.concurrency import run_in_threadpool

from pygkge.inference.export import to_records
from pygkge.runs.run import Run
from pygkge.server.jobs import Records
from pygkge.server.schemas import PredictRequest

ROLES = ("head", "relation", "tail")
MAX_BATCHED_QUERIES, MAX_BATCHED_TOP = 32, 100
MAX_DELAY_SECONDS, MAX_DELAY_FRACTION, POLL_SECONDS = 0.015, 0.25, 0.001
"""Limits on the delay between two batches: absolute, and as a fraction of the previous batch's duration."""


class PendingQuery(NamedTuple):
    query: tuple[str | None, ...]
    options: dict[str, Any]
    """The keyword arguments of ``Run.predict``. Queries with equal options share a batch."""
    future: asyncio.Future[Records]


class PredictionBatcher:
    """A query that finds the worker idle starts at once, so a single client is never delayed."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.pending: list[PendingQuery] = []
        self.worker: asyncio.Task[None] | None = None
        self.executor = ThreadPoolExecutor(1, "pygkge-predict")

    async def predict(self, request: PredictRequest) -> Records:
        """The rows of ``Run.predict`` for one request."""
        options = request.model_dump()
        query = tuple(options.pop(role) for role in ROLES)
        if not self._is_batchable(query, request):
            return await run_in_threadpool(lambda: to_records(self.run.predict(*query, **options)))
        future = asyncio.get_running_loop().create_future()
        self.pending.append(PendingQuery(query, options, future))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._process_pending())
        return await future

    def _is_batchable(self, query: tuple[str | None, ...], request: PredictRequest) -> bool:
        """Slow requests would delay the others, and an invalid one must get its own error."""
        if query.count(None) != 1 or request.relation is None or request.top > MAX_BATCHED_TOP:
            return False
        # In a table of queries, a blank cell or "?" marks the part to predict.
        return all(
            label is None or (len(vocabulary.find_matches(label)) == 1 and label.strip() not in ("", "?"))
            for label, vocabulary in zip(query, self.run.graph.vocabularies.values(), strict=True)
        )

    async def _process_pending(self) -> None:
        loop = asyncio.get_running_loop()
        while self.pending:
            options = self.pending[0].options
            batch = [item for item in self.pending if item.options == options][:MAX_BATCHED_QUERIES]
            self.pending = [item for item in self.pending if item not in batch]
            start_time = loop.time()
            result = loop.run_in_executor(self.executor, self._predict_batch, batch)
            await asyncio.wait([result])
            for index, item in enumerate(batch):
                if item.future.cancelled():
                    continue
                if error := result.exception():
                    item.future.set_exception(error)
                else:
                    item.future.set_result(result.result()[index])
            # Without this delay, clients split into two groups that alternate, which halves the batch size.
            client_count = min(len(batch) + len(self.pending), MAX_BATCHED_QUERIES)
            deadline = loop.time() + min(MAX_DELAY_SECONDS, MAX_DELAY_FRACTION * (loop.time() - start_time))
            while client_count > 1 and len(self.pending) < client_count and loop.time() < deadline:
                await asyncio.sleep(POLL_SECONDS)

    def _predict_batch(self, batch: list[PendingQuery]) -> list[Records]:
        if len(batch) == 1:  # This skips the table reader.
            return [to_records(self.run.predict(*batch[0].query, **batch[0].options))]
        results: list[Records] = [[] for _ in batch]
        for row in to_records(self.run.predict(queries=[item.query for item in batch], **batch[0].options)):
            results[row.pop("query")].append(row)
        return results
