"""The HTTP API against ``Run``'s own answers, and its errors and limits."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest

import pygkge
from pygkge.inference.export import to_records
from pygkge.progress import create_progress_bar, log
from pygkge.server import jobs, schemas
from pygkge.server.batching import PredictionBatcher
from pygkge.server.listener import bind_socket

ROSA = "Rosa Abbott"
QUERY = {"head": ROSA, "relation": "enjoys"}
ASYNC = {"Prefer": "respond-async"}
TIMEOUT_SECONDS = 120


def create_client(url):
    return httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False)


@pytest.fixture(scope="module")
def client(start_server, people_run):
    with create_client(start_server(people_run)) as client:
        yield client


def assert_rows_equal(response, expected, schema):
    assert response.status_code == 200, response.text
    assert len(expected) > 0
    for row, expected_row in zip(response.json(), json.loads(json.dumps(to_records(expected))), strict=True):
        assert row == {
            name: pytest.approx(value, rel=1e-5) if isinstance(value, float) else value
            for name, value in expected_row.items()
        }
        schema.model_validate(row, extra="forbid")


@pytest.mark.parametrize(
    ("endpoint", "method", "parameters", "schema"),
    [
        ("entities", "search_entities", {"q": "abb", "top": 3}, schemas.EntityRow),
        ("facts", "get_facts", {"entity": ROSA}, schemas.FactRow),
        ("predict", "predict", QUERY | {"explain": True}, schemas.AnswerRow),
        ("predict", "predict", QUERY | {"candidates": ["chess", "sailing"]}, schemas.AnswerRow),
        ("predict", "predict", {"tail": ROSA, "top": 3}, schemas.AnswerRow),
        ("predict", "predict", {"head": ROSA, "tail": "chess", "include_known": True}, schemas.AnswerRow),
        ("discover", "discover", {"relation": ["speaks", "lives_in"], "top": 7}, schemas.AnswerRow),
        ("audit", "audit", {"relation": "citizen_of", "top": 7}, schemas.AuditRow),
        ("similar", "similar", {"entity": ROSA}, schemas.SimilarRow),
        ("rules", "rules", {"relation": "speaks"}, schemas.RuleRow),
    ],
)
def test_get_returns_the_rows_of_the_python_api(client, people_run, endpoint, method, parameters, schema):
    response = client.get(f"/api/{endpoint}", params=parameters)
    assert_rows_equal(response, getattr(people_run, method)(**parameters), schema)


def test_post_accepts_arrays_and_objects_and_leaves_an_unknown_row_blank(client, people_run):
    queries = [(ROSA, "enjoys", None), ("Nobody", "enjoys", None), (None, "lives_in", "Ashford")]
    response = client.post("/api/predict", json={"queries": [QUERY, *queries[1:]], "top": 2})
    assert_rows_equal(response, people_run.predict(queries=queries, top=2), schemas.AnswerRow)

    answer = response.json()[0]
    triples = [(ROSA, "enjoys", answer["tail"]), ("Nobody", "enjoys", "chess")]
    response = client.post("/api/score", json={"triples": [answer, triples[1]], "explain": True})
    assert_rows_equal(response, people_run.score_table(triples, explain=True), schemas.AnswerRow)


def test_records_hold_the_python_values_that_pandas_gives():
    frame = pd.DataFrame(
        {
            "text": ["a", None],
            "list": [[1, 2], [3, 4]],
            "flag": [True, False],
            "count": [1, 2],
            "x": [0.5, None],
        }
    ).astype({"x": "float32"})
    for part in (frame, frame[:0], frame[["list"]], frame[["x"]], frame[["count", "x"]]):
        expected = part.astype(object).where(part.notna(), None).to_dict("records")
        assert json.dumps(to_records(part)) == json.dumps(expected)


def test_openapi_describes_every_endpoint(client):
    assert client.get("/health").json() == {"status": "ok"}
    paths = client.get("/openapi.json").json()["paths"]
    assert {f"/api/{name}" for name in ("entities", "facts", "discover", "audit", "score")} <= set(paths)
    assert {"head", "top", "explain"} <= {item["name"] for item in paths["/api/predict"]["get"]["parameters"]}


@pytest.mark.parametrize(
    ("url", "body", "status", "cause"),
    [
        ("predict?head=Rosa Abott&relation=enjoys", None, 400, "nearest: 'Rosa Abbott'"),
        ("predict?head=Rosa Abbott&relation=enjoy", None, 400, "nearest: 'enjoys'"),
        ("predict?head=Rosa Abbott&relation=enjoys&candidates=ches", None, 400, "nearest: 'chess'"),
        ("predict?relation=enjoys", None, 400, "head or tail alone"),
        ("predict?head=Rosa Abbott&top=1001", None, 422, "top: Input should be less than or equal to 1000"),
        ("predict?head=Rosa Abbott&relaton=enjoys", None, 422, "relaton"),
        ("facts?entity=Ashfrd", None, 400, "nearest: 'Ashford'"),
        ("facts", None, 422, "entity: Field required"),
        ("audit?relation=speks", None, 400, "nearest: 'speaks'"),
        ("discover?node_type=Person", None, 400, "no node types"),
        ("score", {"triples": "examples/people.csv"}, 422, "triples: Input should be a valid list"),
        ("predict", {"queries": "examples/people.csv"}, 422, "queries: Input should be a valid list"),
        ("score", {"triples": [[ROSA, "enjoys"]]}, 422, "not 2 values"),
        ("score", {"triples": [[ROSA, "enjoys", "chess"]] * 1001}, 422, "at most 1000 items"),
        ("predict", {"queries": [QUERY] * 11, "top": 1000}, 422, "over the limit of 10,000"),
        ("predict", {"queries": [{"head": ROSA}]}, 400, "leaves one of head, relation and tail blank"),
    ],
)
def test_bad_input_gets_a_client_error_with_its_cause(client, url, body, status, cause):
    response = client.request("POST" if body else "GET", f"/api/{url}", json=body)
    assert response.status_code == status
    assert cause in response.json()["detail"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_over_the_limit_is_refused(client, is_chunked):
    body = b" " * (schemas.MAX_BODY_BYTES + 1)
    response = client.post("/api/score", content=iter([body]) if is_chunked else body)
    assert response.status_code == 413
    assert "8,388,608 bytes" in response.json()["detail"]


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:8000", 200), ("[::1]:8000", 200), ("example.org", 400), ("127.0.0.1.example.org:80", 400)],
)
def test_the_host_header_must_be_loopback(client, host, status):
    for path in ("/", "/api/graph"):
        assert client.get(path, headers={"Host": host}).status_code == status


def test_another_origin_cannot_call_the_api_or_frame_the_page(client):
    assert client.get("/api/graph", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
    assert client.get("/static/%2e%2e/app.py").status_code == 404


def test_a_token_protects_the_api(start_server, people_run):
    with create_client(start_server(people_run, "secret")) as client:
        for header, status in (("", 401), ("Bearer secre", 401), ("secret", 401), ("Bearer secret", 200)):
            response = client.get("/api/graph", headers={"Authorization": header, "Host": "example.org"})
            assert response.status_code == status
        assert client.get("/health").status_code == 200
    with pytest.raises(pygkge.PygkgeError, match="token must be"):
        pygkge.server.create_app(people_run, token="")


def test_concurrent_queries_share_a_batch_and_keep_their_answers(client, people_run, monkeypatch):
    names = people_run.search_entities("rosa", top=12)["entity"]
    requests = [
        {"head" if index % 2 else "tail": name, "relation": "sibling_of", "top": 3 + index % 2}
        for index, name in enumerate(names)
    ]
    expected = [people_run.predict(**request) for request in requests]
    predict, batch_sizes, has_all_arrived = people_run.predict, [], threading.Event()
    arrival_count = iter(range(1, 100))
    validate = PredictionBatcher._is_batchable

    def count_arrival(*arguments):
        if next(arrival_count) == len(requests) + 1:
            has_all_arrived.set()
        return validate(*arguments)

    def predict_after_arrivals(*arguments, queries=None, **options):
        assert has_all_arrived.wait(TIMEOUT_SECONDS)
        batch_sizes.append(len(queries or [None]))
        return predict(*arguments, queries=queries, **options)

    monkeypatch.setattr(PredictionBatcher, "_is_batchable", count_arrival)
    monkeypatch.setattr(people_run, "predict", predict_after_arrivals)
    with ThreadPoolExecutor(len(requests) + 1) as pool:
        invalid, *responses = pool.map(
            lambda request: client.get("/api/predict", params=request), [QUERY | {"head": "?"}, *requests]
        )
    assert invalid.status_code == 400
    assert max(batch_sizes) >= 4
    for response, table in zip(responses, expected, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(response.json()), table, check_dtype=False, atol=1e-4)


@pytest.fixture
def blocked_audit(start_server, people_run, monkeypatch):
    """A new server whose ``audit`` stops at 3 of 10 facts until ``release`` is set."""
    calls, release = [], threading.Event()

    def audit(relation, top):
        calls.append(relation)
        with create_progress_bar("auditing", 10, "fact") as bar:
            bar.update(3)
            while not release.wait(0.01):
                bar.update(0)
        log.warning("nothing stands out in %s", "Zürich")
        return pd.DataFrame({"doubt": range(top)})

    monkeypatch.setattr(people_run, "audit", audit)
    with create_client(start_server(people_run)) as client:
        yield client, calls, release
        release.set()


def test_a_slow_job_runs_once_reports_progress_and_does_not_block_predictions(blocked_audit):
    client, calls, release = blocked_audit
    while (response := client.get("/api/audit", headers=ASYNC)).json()["completed"] == 0:
        pass
    assert response.status_code == 202
    assert response.json().items() >= {"state": "running", "completed": 3, "total": 10}.items()
    with pytest.raises(httpx.ReadTimeout):  # A client that disconnects leaves the job running.
        client.get("/api/audit", timeout=0.1)
    assert len(client.get("/api/predict", params=QUERY).json()) == 10
    release.set()
    assert [len(client.get("/api/audit", params={"top": top}).json()) for top in (100, 5)] == [100, 5]
    assert json.loads(client.get("/api/audit").headers["pygkge-warnings"]) == ["nothing stands out in Zürich"]
    assert calls == [None]


def test_unfinished_and_cached_jobs_are_bounded(blocked_audit, monkeypatch):
    client, calls, release = blocked_audit
    monkeypatch.setattr(jobs, "MAX_UNFINISHED_JOBS", 1)
    monkeypatch.setattr(jobs, "MAX_CACHED_JOBS", 1)
    assert client.get("/api/audit?relation=speaks", headers=ASYNC).status_code == 202
    assert client.get("/api/audit?relation=enjoys").status_code == 429
    release.set()
    for relation in ("speaks", "enjoys", "speaks"):
        assert client.get(f"/api/audit?relation={relation}").status_code == 200
    assert calls == [["speaks"], ["enjoys"], ["speaks"]]


def test_cancelling_a_job_frees_its_slot_and_allows_a_restart(blocked_audit):
    client, calls, release = blocked_audit

    def get_state(relation):
        return client.get(f"/api/audit?relation={relation}", headers=ASYNC).json()["state"]

    assert list(map(get_state, ("speaks", "enjoys", "lives_in"))) == ["running", "running", "queued"]
    assert client.delete("/api/audit?relation=speaks").status_code == 204
    assert any(get_state("lives_in") == "running" for _ in range(20))
    release.set()
    assert client.get("/api/audit?relation=speaks").status_code == 200
    assert calls == [["speaks"], ["enjoys"], ["lives_in"], ["speaks"]]


def test_a_body_that_is_not_json_gets_the_cause(client):
    response = client.post("/api/score", data={"triples": "[]"})
    assert response.status_code == 415
    assert "Content-Type: application/json" in response.json()["detail"]


def test_the_command_reports_a_bad_address_before_loading(cli):
    cli("serve", "absent.csv", "--host", "graphs.invalid", fails="requires --token or PYGKGE_TOKEN")
    with bind_socket("127.0.0.1", 0, None) as occupied:
        occupied.listen()
        cli("serve", "absent.csv", "--port", occupied.getsockname()[1], fails="cannot listen on")


def test_the_command_serves_a_file_and_stops_on_interrupt(tmp_path):
    (path := tmp_path / "facts.csv").write_text("head,relation,tail\n1,knows,2\n2,knows,3\n")
    command = [sys.executable, "-m", "pygkge", "serve", path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[3]
            assert url.startswith("http://127.0.0.1:")
            with create_client(url) as client:
                response = client.post("/api/predict", json={"queries": [[1, "knows", None]]})
            assert [row["tail"] for row in response.json()] == ["3"]
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
