"""`rankmesh plan --html` and `status --html`, in Firefox."""

import time

import pytest
from live_job import live_job, stalling, training

COLOURS = """
    const pen = document.querySelector("canvas").getContext("2d");
    return cells.map(({x, y}) => pen.getImageData(x + 1, y + 1, 1, 1).data.join());
"""


@pytest.fixture
def show(browser, rankmesh, tmp_path):
    def open_page(text, name="mesh.yaml"):
        (tmp_path / name).write_text(text)
        assert rankmesh("plan", tmp_path / name, "--html", tmp_path / "plan.html").returncode == 0
        browser.send("/url", {"url": (tmp_path / "plan.html").as_uri()})

    return open_page


def ranks_by_colour(browser):
    colours = browser.evaluate(COLOURS)
    return sorted(
        [rank for rank, its in enumerate(colours) if its == colour] for colour in set(colours)
    )


def test_picking_colours_the_groups_and_selecting_lights_a_ranks_own(browser, show):
    show("{mesh: {tp: 2, dp: 2, pp: 2}, cluster: {ranks_per_node: 4}}")
    assert ranks_by_colour(browser) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    browser.pick("pp")
    assert ranks_by_colour(browser) == [[0, 4], [1, 5], [2, 6], [3, 7]]
    browser.select(5)
    assert ranks_by_colour(browser) == [[0, 2, 3, 6], [1], [4], [5], [7]]
    assert browser.evaluate("return named('dp').row.cells[3].textContent") == "5, 7"


def test_each_of_a_meshs_own_axes_has_a_colour_and_domains_are_named(browser, show):
    show("{mesh: {axes: {u: 2, r: 2, g: 2}}, cluster: {ranks_per_node: 2, ranks_per_domain: 4}}")
    browser.select(5)
    assert ranks_by_colour(browser) == [[0, 2, 3, 6], [1], [4], [5], [7]]
    assert browser.evaluate("return cells[6].label") == "node 3, domain 1"


def test_names_stay_text_and_nothing_is_fetched(browser, show):
    name = "<!--<script><img src=x onerror=alert(1)>&amp;.yaml"
    show("{world_size: 2, groups: {constructor: {ranks: [[1, 0]]}}}", name)
    assert browser.evaluate("return [document.title, document.images.length]") == [name, 0]
    assert browser.evaluate("return performance.getEntriesByType('resource').length") == 0
    assert browser.evaluate("return named('constructor').row.cells[3].textContent") == "1, 0"


def show_status(browser, job, file):
    assert job.ask("--html", str(file)).returncode == 0
    browser.send("/url", {"url": file.as_uri()})


def test_a_live_jobs_page_is_coloured_by_state_and_lateness(browser, tmp_path):
    def step(pgs, number):
        training({1: 0.02})(pgs, number) if number < 40 else stalling(6, 40)(pgs, number)

    with live_job(
        8, step, {"mesh": {"tp": 2}, "runtime": {"device": "cpu"}}, ranks_per_host=4
    ) as job:
        job.wait_for_step(40)
        show_status(browser, job, tmp_path / "status.html")
    waiting, late, culprit = [0, 2, 3, 4, 5, 7], [1], [6]
    assert ranks_by_colour(browser) == [waiting, late, culprit]
    browser.select(1)
    assert "ms late" in browser.evaluate("return $('#detail').textContent")
    browser.select(1)
    browser.pick("node")
    assert ranks_by_colour(browser) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_stalled_jobs_page_says_so(browser, tmp_path):
    with live_job(2, lambda *_: time.sleep(600), {"runtime": {"device": "cpu"}}) as job:
        time.sleep(5)
        show_status(browser, job, tmp_path / "status.html")
    assert "no rank has made a call for" in browser.evaluate("return $('#layout').textContent")
    assert browser.evaluate("return colours().every((each) => each === STATES.get('stalled'))")


def test_a_live_jobs_names_stay_text(browser, tmp_path):
    markup = "</script><img src=x onerror=alert(1)><!--"

    def sleep():
        time.sleep(600)

    sleep.__code__ = sleep.__code__.replace(co_name=markup)

    def step(pgs, _number):
        with pytest.raises(ValueError, match="a name is"):
            pgs.new_group(markup, [0, 1])
        sleep() if pgs.rank() else pgs["__proto__"].barrier()

    spec = {"groups": {"__proto__": {"ranks": [[0, 1]]}}, "runtime": {"device": "cpu"}}
    with live_job(2, step, spec) as job:
        time.sleep(0.5)
        show_status(browser, job, tmp_path / "status.html")
    browser.select(1)
    assert browser.evaluate("return $('#detail').textContent").endswith(markup)
    assert "waits in __proto__.barrier #1" in browser.evaluate("return $('#layout').textContent")
    assert browser.evaluate("return [document.images.length, document.scripts.length]") == [0, 2]


@pytest.mark.lengthy
def test_16384_ranks_are_one_canvas(browser, show):
    show("{world_size: 16384, mesh: {tp: 8, pp: 16}, cluster: {ranks_per_node: 8}}")
    browser.select(100)
    assert sorted(map(len, ranks_by_colour(browser)))[:4] == [1, 7, 15, 127]
    assert browser.evaluate("return document.querySelectorAll('*').length") < 300
