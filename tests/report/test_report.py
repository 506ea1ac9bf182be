"""The report, in real Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from graphpipe.pipeline import closing
from graphpipe.report.page import render
from tests import graphs
from tests.runs import delta, partition, stored_edges, table

NASTY = [
    "<script>document.title='run'</script>",
    "<img src=x onerror=alert(1)> &amp; {{7*7}}",
    "w" * 300,
]


@pytest.fixture(scope="module")
def reported(spark, tmp_path_factory):
    """Give an output folder, its run, and the arguments that its report was made from."""
    folder, given = tmp_path_factory.mktemp("report"), []
    src, dst = graphs.communities(600, 6000)
    names = np.array([*NASTY, *map(str, range(3, 600))])
    dst[:1500] %= 3
    edges = delta(folder / "edges", src=names[src], dst=names[dst])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            closing, "render", lambda *arguments: given.extend(arguments) or render(*arguments)
        )
        return folder / "out", partition(spark, folder / "out", edges=edges, parts=4), given


@pytest.fixture
def show():
    """Open a file in a phone's window, and check what holds of any report."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")

    def opened(file):
        page, requests = browser.new_page(viewport={"width": 360, "height": 700}, offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        boxes = "[document.documentElement, ...document.querySelectorAll('section')]"
        assert page.evaluate(f"{boxes}.every(box => box.scrollWidth <= box.clientWidth)")
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield opened
        browser.close()


def test_the_figures_equal_the_manifests_and_ids_are_text(reported, show):
    output, run, _ = reported
    page = show(output / "shards" / run.run_id / "report.html")
    assert page.locator("section").first.get_attribute("id") == "verdict"
    for attribute, expected in {
        "metric": run.manifest["metrics"],
        "hash": run.manifest["hash_cut"],
    }.items():
        cells = page.locator(f"[data-{attribute}]").all()
        shown = {
            c.get_attribute(f"data-{attribute}"): float(c.inner_text().replace(",", ""))
            for c in cells
        }
        assert {"messages", "cut_edges"} <= shown.keys()
        assert shown == pytest.approx({key: expected[key] for key in shown}, abs=5e-4)
    assert set(page.locator("#hubs bdi").all_inner_texts()[:3]) == set(NASTY)
    assert page.locator("script").count() == 0
    assert page.locator("img").count() == 6


def test_the_traffic_is_that_of_the_shards(reported):
    output, run, given = reported
    owner = table(output, "vertices/node").set_index("id").part
    mirrors = {
        (end, edge[end], edge[2]) for edge in stored_edges(output, run.run_id) for end in (0, 1)
    }
    expected = np.zeros((4, 4), int)
    for _, vertex, part in mirrors:
        expected[part, owner[vertex]] += part != owner[vertex]
    assert given[1].traffic.tolist() == expected.tolist()


def test_a_thousand_parts_and_a_year_of_runs(reported, show, tmp_path):
    output, _, (manifest, figures, *_) = reported
    rng, (row,) = np.random.default_rng(0), table(output, "runs").to_dict("records")
    parts = {name: rng.integers(900, 1000, 1000) for name in figures.parts}
    runs = [
        row | {"run_id": f"scheduled-2026-01-01T00-00-00-{n}", "edges": 10**11} for n in range(365)
    ]
    figures = figures._replace(parts=parts, traffic=rng.integers(10**7, size=(125, 125)))
    html = render(manifest | {"parts": 1000}, figures, runs, ["--max-messages"])
    (tmp_path / "report.html").write_text(html, "utf-8")
    assert len(html) < 10**6
    assert "8 by 8 parts" in show(tmp_path / "report.html").locator("#traffic").inner_text()
