"""Latency, throughput and memory of ``pygkge serve``: python -m benchmarks.serving RUN

The server is a subprocess on a loopback port. Queries are the run's test triples, half for tail prediction
and half for head prediction, in an order of seed 0. None repeats within a phase.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice, takewhile
from urllib.parse import urlencode

import psutil
import torch

import pygkge
from benchmarks.experiment import describe_hardware

CLIENT_COUNT = 16
LATENCY_QUERY_COUNT = 150
THROUGHPUT_SECONDS = 10
MEMORY_WINDOW_COUNT = 5

type Query = dict[str, str | int]


class Connection:
    """A keep-alive HTTP/1.1 client. A full one would take a large part of the two cores that are measured."""

    def __init__(self, port: int) -> None:
        self.port = port

    async def __aenter__(self) -> Connection:
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_exception: object) -> None:
        self.writer.close()

    async def get_json(self, endpoint: str, query: Query, header: str = "") -> list[dict] | dict:
        request = f"GET /api/{endpoint}?{urlencode(query)} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n"
        self.writer.write(request.encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        body = await self.reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
        if not head.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(f"{endpoint} {query}: {body.decode()}")
        return json.loads(body)


@contextmanager
def start_server(run_directory: str) -> Iterator[tuple[psutil.Process, int]]:
    command = [sys.executable, "-m", "pygkge", "serve", run_directory, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield psutil.Process(process.pid), int(process.stdout.readline().split(":")[-1].split()[0])
        finally:
            process.terminate()


def create_queries(graph: pygkge.Graph) -> list[Query]:
    triples = graph.decode(graph.test if len(graph.test) else graph.train)
    pairs = [(("head", head), ("relation", relation)) for head, relation, _ in triples]
    pairs += [(("tail", tail), ("relation", relation)) for _, relation, tail in triples]
    order = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0)).tolist()
    return [dict(pair) for pair in dict.fromkeys(pairs[index] for index in order)]


async def send_concurrently(port: int, requests: Iterable[tuple[str, Query]]) -> list[list[dict]]:
    """Return the response to each (endpoint, query), in order, with one pending request per client."""
    numbered, responses = enumerate(requests), {}

    async def run_client() -> None:
        async with Connection(port) as connection:
            for index, request in numbered:
                responses[index] = await connection.get_json(*request)

    await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))
    return [responses[index] for index in range(len(responses))]


def limit_duration[Item](items: Iterable[Item], seconds: float) -> Iterator[Item]:
    deadline = time.perf_counter() + seconds
    return takewhile(lambda _: time.perf_counter() < deadline, items)


async def measure_latency(run: pygkge.Run, port: int, queries: list[Query]) -> list[list[dict]]:
    """Alternates between Python and HTTP, and returns the responses."""
    python_seconds, http_seconds, responses = [], [], []
    async with Connection(port) as connection:
        for query in queries:
            start_time = time.perf_counter()
            run.predict(**query)
            middle_time = time.perf_counter()
            responses.append(await connection.get_json("predict", query))
            python_seconds.append(middle_time - start_time)
            http_seconds.append(time.perf_counter() - middle_time)
    python_ms, http_ms = (1000 * statistics.median(seconds) for seconds in (python_seconds, http_seconds))
    print(
        f"median latency: {http_ms:.1f} ms over HTTP, {python_ms:.1f} ms in Python ({len(queries)} queries)"
    )
    return responses


def compare_responses(single: list[list[dict]], batched: list[list[dict]]) -> None:
    def index_rows(rows: list[dict]) -> dict[tuple[str, str], float]:
        return {(row["head"], row["tail"]): row["probability"] for row in rows}

    pairs = [(index_rows(first), index_rows(second)) for first, second in zip(single, batched, strict=True)]
    same_count = sum(list(first) == list(second) for first, second in pairs)
    difference = max(
        abs(first[key] - second[key]) for first, second in pairs for key in first.keys() & second
    )
    print(
        f"batched against one at a time: the same answers in the same order for {same_count} of "
        f"{len(pairs)} queries; probabilities differ by at most {difference:.1e}"
    )


async def measure_throughput(server: psutil.Process, port: int, queries: list[Query], options: Query) -> None:
    start_time, start_cpu = time.perf_counter(), sum(server.cpu_times()[:2])
    requests = (("predict", query | options) for query in queries)
    count = len(await send_concurrently(port, limit_duration(requests, THROUGHPUT_SECONDS)))
    seconds, cpu_seconds = time.perf_counter() - start_time, sum(server.cpu_times()[:2]) - start_cpu
    print(
        f"{CLIENT_COUNT} clients, {urlencode(options)}: {count / seconds:.0f} predictions a second, "
        f"{1000 * cpu_seconds / count:.1f} ms of server CPU each"
    )


async def measure_memory(server: psutil.Process, port: int, queries: list[Query], request_count: int) -> None:
    """Of 20 requests, one is a default prediction, 17 omit probabilities, and two look up an entity."""

    def generate_requests() -> Iterator[tuple[str, Query]]:
        for index, query in enumerate(cycle(queries)):
            if endpoint := {0: "facts", 1: "similar"}.get(index % 20):
                yield endpoint, {"entity": query.get("head") or query["tail"], "top": 10}
            else:
                yield "predict", query if index % 20 == 2 else query | {"probability": "false"}

    requests, sizes = generate_requests(), [server.memory_info().rss]
    for _ in range(MEMORY_WINDOW_COUNT):
        await send_concurrently(port, islice(requests, request_count // MEMORY_WINDOW_COUNT))
        sizes.append(server.memory_info().rss)
    megabytes = ", ".join(f"{size / 1e6:.0f}" for size in sizes)
    print(f"resident MB at every {request_count // MEMORY_WINDOW_COUNT:,} mixed requests: {megabytes}")


async def measure_latency_during_audit(port: int, queries: list[Query]) -> None:
    async with Connection(port) as connection:
        seconds = []
        await connection.get_json("audit", {}, "Prefer: respond-async\r\n")
        for query in queries:
            start_time = time.perf_counter()
            await connection.get_json("predict", query)
            seconds.append(time.perf_counter() - start_time)
        if isinstance(await connection.get_json("audit", {}, "Prefer: respond-async\r\n"), dict):
            print(f"median latency while audit runs: {1000 * statistics.median(seconds):.1f} ms")


async def run_benchmark(run_directory: str, request_count: int) -> None:
    with start_server(run_directory) as (server, port):
        run = pygkge.load(run_directory, device="cpu")
        queries = create_queries(run.graph)
        sample, queries = queries[:LATENCY_QUERY_COUNT], queries[LATENCY_QUERY_COUNT:]
        run.predict(**queries[-1])
        print(f"{run}\n{describe_hardware()}")
        single = await measure_latency(run, port, sample)
        compare_responses(single, await send_concurrently(port, (("predict", query) for query in sample)))
        for options in ({"top": 10}, {"top": 1}, {"top": 10, "probability": "false"}):
            await measure_throughput(server, port, queries, options)
        await measure_memory(server, port, queries, request_count)
        await measure_latency_during_audit(port, sample[:50])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory")
    parser.add_argument("--requests", type=int, default=20_000, help="The request count of the memory phase.")
    arguments = parser.parse_args()
    asyncio.run(run_benchmark(arguments.run_directory, arguments.requests))
