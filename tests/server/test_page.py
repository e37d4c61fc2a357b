"""The page in headless Chromium. Without a browser these tests skip, unless ``CI`` is set."""

import os
import re
import shutil
from urllib.parse import urlencode

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import pygkge

ROLES = ["head", "relation", "tail"]
TIMEOUT_MILLISECONDS = 120_000
PHONE = {"width": 360, "height": 740}
MARKUP = "<img src=x onerror=alert(1)>"
UNUSUAL_LABELS = [MARKUP, "=1+1", 'a,"b"\nc', "007", "a&b=c#d?e/%20+", "http://example.org/" + "x" * 200]


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page with empty storage. A script error, a dialog or a policy violation fails the test."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        yield page
    assert errors == []


@pytest.fixture(scope="module")
def url(start_server, people_run):
    return start_server(people_run)


def wait_until_loaded(page):
    expect(page.locator("main .region").first).to_be_attached()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def open_view(page, url, view, **parameters):
    page.evaluate("document.querySelector('main')?.replaceChildren()")  # Only the fragment may change.
    page.goto(f"{url}/#/{view}?{urlencode(parameters)}")
    wait_until_loaded(page)


def download_decisions(page, directory):
    page.get_by_role("link", name="Decisions").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path


def get_triples(table):
    return list(table[ROLES].itertuples(index=False, name=None))


def test_search_leads_to_an_entity_its_evidence_and_the_entities_in_it(page, url, people_run):
    (head, relation, tail), *_ = get_triples(people_run.discover("lives_in"))
    open_view(page, url, "")
    page.keyboard.press("/")
    page.keyboard.type(head[1:].upper())
    expect(page.get_by_role("option").first).to_contain_text(head)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(head)
    wait_until_loaded(page)
    facts = people_run.get_facts(head)
    expected_chips = facts["tail"].where(facts["head"] == head, facts["head"])
    assert sorted(page.locator(".chip").all_inner_texts()) == sorted(expected_chips)
    similar = page.get_by_role("region", name="Similar entities").locator(".entity")
    expect(similar).to_have_text(people_run.similar(head, top=6)["entity"].tolist())

    page.get_by_role("link", name=f"{head} {relation} {tail}").click()
    page.reload()
    answer = people_run.score_table([(head, relation, tail)], explain=True).iloc[0]
    triples = [triple for reason in answer["paths"] + answer["look_alikes"] for triple in reason["triples"]]
    expect(page.locator(".reason")).to_have_count(len(answer["paths"] + answer["look_alikes"]))
    expect(page.locator(".node.end")).to_have_text([head, tail])
    assert set(page.locator(".node a").all_inner_texts()) == {
        end for triple in triples for end in triple[::2]
    }
    (node := page.locator(".node.single a").first).wait_for()
    name = node.inner_text()
    node.click()
    expect(page.locator("h1")).to_have_text(name)
    page.go_back()
    expect(page.locator("h1")).to_have_text(f"{head} {relation} {tail}")


@pytest.mark.parametrize("query_role", ["head", "tail"])
def test_each_drawn_arrow_is_a_fact_in_its_true_direction(page, url, people_run, query_role):
    head, relation, tail = get_triples(people_run.discover("lives_in"))[0]
    open_view(page, url, "evidence", head=head, relation=relation, tail=tail, **{"from": query_role})
    expect(page.locator(".edge.path").first).to_be_attached()
    arrows = page.evaluate("""() => {
        const origin = document.querySelector(".diagram").getBoundingClientRect();
        const findNode = ({ x, y }) => [...document.querySelectorAll(".node")].find((node) => {
            const box = node.getBoundingClientRect();
            const isNear = (value, low, high) => low - 1 <= value && value <= high + 1;
            return isNear(origin.x + x, box.left, box.right) && isNear(origin.y + y, box.top, box.bottom);
        });
        const labels = document.querySelectorAll(".edge-label");
        return [...document.querySelectorAll(".edge")].flatMap((edge, index) => {
            if (!edge.matches(".path, .similar")) return [];
            const [line, arrowhead] = edge.children;
            const target = findNode(arrowhead.getPointAtLength(0));
            const ends = [0, line.getTotalLength()].map((length) => findNode(line.getPointAtLength(length)));
            const source = ends.find((node) => node !== target);
            return [...source.children].flatMap((head) =>
                [...target.children].map((tail) => [head.title, labels[index].title, tail.title]));
        });
    }""")
    assert len(arrows) >= 4
    assert people_run.score_table(arrows)["known"].all()


def test_keyboard_decisions_survive_a_reload_and_update_applies_them(page, url, people_run, cli, tmp_path):
    accepted, rejected, undone, *_ = get_triples(people_run.discover("lives_in"))
    open_view(page, url, "discover", relation="lives_in")
    page.keyboard.type("arau")
    page.reload()
    expect(page.locator(".queue-list .badge")).to_have_text(["Accepted", "Rejected"])
    expect(page.locator(".queue-panel h2")).to_have_text(" ".join(undone))

    removed, kept, *_ = get_triples(people_run.audit("citizen_of"))
    assert removed == ("Rosa Abbott", "citizen_of", "Westria")
    open_view(page, url, "audit", relation="citizen_of")
    page.keyboard.type("sa")
    expect(page.locator(".queue-list .badge")).to_have_text(["Removed", "Kept"])
    expect(page.locator("#decision-count")).to_have_text("5")

    path = download_decisions(page, tmp_path)
    people_run.save(tmp_path / "RUN")
    command = page.locator("pre").inner_text().split()
    assert path.name in command
    cli(*command[1:])
    new = pygkge.load("NEW_RUN")
    triples = [accepted, kept, ("Rosa Abbott", "citizen_of", "Norland"), rejected, removed]
    assert new.score_table(triples)["known"].tolist() == [True, True, True, False, False]
    suggestions = get_triples(new.discover("lives_in"))
    assert undone in suggestions
    assert rejected not in suggestions


def test_labels_stay_text_and_fit_a_phone(page, start_server, tmp_path):
    facts = [(label, relation, f"hub {MARKUP}") for label in UNUSUAL_LABELS for relation in (MARKUP, "r")]
    run = pygkge.load(pd.DataFrame(facts, columns=ROLES))
    url = start_server(run)
    page.set_viewport_size(PHONE)
    views = [("", {}), ("search", {"q": MARKUP}), ("discover", {}), ("audit", {}), ("rules", {})]
    views += [("entity", {"id": UNUSUAL_LABELS[-1]}), ("entity", {"id": f"{MARKUP}?"})]
    for view, parameters in views:
        open_view(page, url, view, **parameters)
        assert MARKUP in page.locator("main").text_content()
        assert page.locator("main img, [role=alert]:visible").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    open_view(page, url, "entity", id=f"hub {MARKUP}")
    page.get_by_role("link", name=UNUSUAL_LABELS[4]).first.click()
    expect(page.locator("h1")).to_have_text(UNUSUAL_LABELS[4])
    open_view(page, url, "audit")
    expect(page.locator(".job-warning")).to_contain_text("nothing stands out")
    page.keyboard.type("a" * len(facts))
    graph = pygkge.update(run, decisions=download_decisions(page, tmp_path)).graph
    assert sorted(graph.decode(graph.confirmed)) == sorted(facts)


def test_loading_empty_and_failed_states(page, url):
    open_view(page, url, "search", q="qqqq")
    expect(page.locator(".state.empty")).to_contain_text("No entity matches")
    open_view(page, url, "entity", id="Rosa Abott")
    expect(page.get_by_role("region", name="Nearest names")).to_contain_text("Rosa Abbott")
    open_view(page, url, "audit", relation="speks")
    expect(page.get_by_role("alert")).to_contain_text("nearest: 'speaks'")

    progress = {"state": "running", "completed": 3, "total": 10, "unit": "query", "elapsed_seconds": 2}
    routes = []

    def respond_with_progress_once(route):
        routes.append(route)
        if len(routes) == 1:
            route.fulfill(status=202, json=progress)

    page.route(re.compile("/api/discover"), respond_with_progress_once)
    with page.expect_request(lambda request: "/api/discover" in request.url and len(routes) == 1):
        page.goto(f"{url}/#/discover?relation=lives_in")
    expect(page.get_by_role("status")).to_contain_text("3 of 10 queries")
    routes[1].abort()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach the server")
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".queue-items header")).to_contain_text("0 of 100 reviewed")


def test_a_large_graph_waits_for_a_choice_and_its_job_can_be_cancelled(page, url):
    summary = page.request.get(f"{url}/api/graph").json() | {"fact_count": 10**6}
    page.route("**/api/graph", lambda route: route.fulfill(json=summary))
    page.route(
        re.compile("/api/audit"), lambda route: route.request.method == "DELETE" and route.fulfill(status=204)
    )
    open_view(page, url, "audit")
    page.get_by_role("link", name="run it on all relations").click()
    with page.expect_request(lambda request: request.method == "DELETE") as cancellation:
        page.get_by_role("button", name="Cancel").click()
    assert cancellation.value.url == f"{url}/api/audit?top=100"
    expect(page.get_by_role("region", name="Relations")).to_be_visible()


def test_the_page_asks_for_the_token(page, start_server, people_run):
    open_view(page, start_server(people_run, "secret"), "")
    for token, expected_text in (("wrong", "That token is wrong"), ("secret", "Most connected entities")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(expected_text)


def test_a_model_that_ranks_alone_says_why_it_has_no_evidence(page, start_server, model_only_run):
    open_view(
        page, start_server(model_only_run), "evidence", head="Rosa Abbott", relation="enjoys", tail="chess"
    )
    expect(page.locator(".state.empty")).to_contain_text("pygkge add-paths RUN")
