"""Fixtures: Chromium, a cluster, and the page on it."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from cluster import TIMEOUT_S, Cluster, Person, fleet
from playwright.sync_api import Browser, expect, sync_playwright
from screen import Screen

expect.set_options(timeout=TIMEOUT_S * 1000)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def start() -> Iterator[Callable[[str, int], Cluster]]:
    """Takes a fleet file and the number of controllers."""
    with tempfile.TemporaryDirectory(prefix="berth-") as folder, ExitStack() as cleanup:
        yield lambda fleet_file, replicas: Cluster(Path(folder), cleanup, fleet_file, replicas)


@pytest.fixture
def cluster(start: Callable[[str, int], Cluster]) -> Cluster:
    return start(fleet(nodes=2, gpus=4), 1)


@pytest.fixture
def look(browser: Browser, start: object) -> Iterator[Callable[[Person], Screen]]:
    """Opens someone's page. It fails the test if a script throws, or anything is fetched from elsewhere."""
    screens: list[Screen] = []
    # Half an hour off UTC's hours, and not the zone of `berth ui`, so that a time in the wrong zone shows.
    with browser.new_context(viewport={"width": 1360, "height": 760}, timezone_id="Asia/Kolkata") as context:
        context.set_default_timeout(TIMEOUT_S * 1000)

        def open_page(person: Person) -> Screen:
            screens.append(Screen(context.new_page(), person))
            return screens[-1]

        yield open_page
    assert [fault for screen in screens for fault in screen.faults] == []
