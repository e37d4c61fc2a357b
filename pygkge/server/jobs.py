"""Slow computations, run once in background threads, with progress and a bounded result cache."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from tqdm import tqdm

from pygkge.progress import log, progress_factory
from pygkge.server.schemas import JobProgress

MAX_RUNNING_JOBS, MAX_UNFINISHED_JOBS, MAX_CACHED_JOBS = 2, 8, 64

type Records = list[dict[str, Any]]


class JobProgressBar(tqdm):
    """A bar that is never displayed. Each update is a point at which its job can be cancelled."""

    def __init__(self, job: Job, *, total: int, unit: str, initial: int, **_display_options: Any) -> None:
        super().__init__(total=total, initial=initial, disable=True)
        self.job, self.unit, job.progress_bar = job, unit, self

    def update(self, n: float | None = 1) -> None:
        self.job.raise_if_cancelled()
        self.n += n


class Job:
    """Calls ``compute`` in a daemon thread, so that stopping the server does not wait for it."""

    def __init__(self, compute: Callable[[], Records], slots: threading.Semaphore) -> None:
        self.future: Future[Records] = Future()
        self.future.set_running_or_notify_cancel()  # A client that disconnects must not cancel it.
        self.is_cancelled = False
        self.warnings: list[str] = []
        self.start_time: float | None = None
        self.progress_bar: tqdm | None = None
        threading.Thread(target=self._execute, args=(compute, slots), daemon=True).start()

    def _execute(self, compute: Callable[[], Records], slots: threading.Semaphore) -> None:
        current_job.set(self)
        progress_factory.set(partial(JobProgressBar, self))
        with slots:
            self.start_time = time.monotonic()
            try:
                self.raise_if_cancelled()
                self.future.set_result(compute())
            except Exception as error:
                self.future.set_exception(error)

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise HTTPException(409, "the job was cancelled; repeat the request to start it again")

    def get_progress(self) -> JobProgress:
        """The state, and the counters of the latest progress bar that ``compute`` created."""
        bar = self.progress_bar
        return JobProgress(
            state="queued" if self.start_time is None else "running",
            completed=0 if bar is None else bar.n,
            total=None if bar is None else bar.total,
            unit=None if bar is None else bar.unit,
            elapsed_seconds=0 if self.start_time is None else round(time.monotonic() - self.start_time, 1),
        )


current_job: ContextVar[Job | None] = ContextVar("current_job", default=None)


def record_warning(record: logging.LogRecord) -> bool:
    """A logging filter that passes every record, and copies a warning to the job that logged it."""
    if (job := current_job.get()) and record.levelno >= logging.WARNING:
        job.warnings.append(record.getMessage())
    return True


class JobCache:
    """Jobs by key, with least-recently-used eviction of finished ones. Use it from the event loop only."""

    def __init__(self) -> None:
        self.jobs: OrderedDict[Hashable, Job] = OrderedDict()
        self.slots = threading.Semaphore(MAX_RUNNING_JOBS)
        log.addFilter(record_warning)

    def get_or_start(self, key: Hashable, compute: Callable[[], Records]) -> Job:
        """The job for ``key``. If there is none, a new one calls ``compute``."""
        if (job := self.jobs.get(key)) and job.is_cancelled:
            self.jobs[object()] = self.jobs.pop(key)  # It counts towards the limits until its thread ends.
        if key not in self.jobs:
            finished_keys = [other for other, job in self.jobs.items() if job.future.done()]
            if len(self.jobs) - len(finished_keys) >= MAX_UNFINISHED_JOBS:
                detail = f"{MAX_UNFINISHED_JOBS} discover or audit jobs are unfinished; retry when one ends"
                raise HTTPException(429, detail, {"Retry-After": "5"})
            if len(self.jobs) >= MAX_CACHED_JOBS:
                del self.jobs[finished_keys[0]]
            self.jobs[key] = Job(compute, self.slots)
        self.jobs.move_to_end(key)
        return self.jobs[key]

    def cancel(self, key: Hashable) -> None:
        """Stop the job for ``key`` at its next progress update. A finished job stays cached."""
        if (job := self.jobs.get(key)) and not job.future.done():
            job.is_cancelled = True

    def discard(self, key: Hashable, job: Job) -> None:
        """Forget a failed ``job``, so that the next request for ``key`` starts it again."""
        if self.jobs.get(key) is job:
            del self.jobs[key]
