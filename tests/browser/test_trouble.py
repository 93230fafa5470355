"""The page when the cluster, its own server or its secret is gone."""

import re
import signal
from collections.abc import Callable

from cluster import Cluster, Person, fleet, wait_for
from playwright.sync_api import Route, expect
from screen import Screen

Look = Callable[[Person], Screen]


def test_it_rides_out_a_failover(start: Callable[[str, int], Cluster], look: Look) -> None:
    cluster = start(fleet(nodes=2, gpus=4), 3)
    ana = cluster.user("ana")
    ana.book("alloc -J before --gpus 2 -t 3h")
    screen = look(ana)
    screen["controllers"].click()
    screen["new"].click()
    screen["reserve-name"].fill("during")
    old = cluster.leader()
    # Stopped and not killed, since `berth dev` would start it again, and a connection that hangs is the harder case.
    cluster.signal(old, signal.SIGSTOP)
    try:
        screen.button("Book it").click()
        ana.book("alloc -J after --gpus 2 -t 3h")
        for name in ("before", "during", "after"):
            screen.place_of(name)
        expect(screen["panel"].locator(".item", has_text=old["address"])).to_contain_text("unreachable")
        expect(screen["panel"]).to_contain_text("leader")
        expect(screen["connection"]).to_have_text("Live")
    finally:
        cluster.signal(old, signal.SIGKILL)
    expect(screen["controllers"].locator("b")).to_have_text("3")
    assert len(ana.allocations()) == 3


def test_it_says_so_while_no_controller_answers_and_then_catches_up(cluster: Cluster, look: Look) -> None:
    ana, controller = cluster.user("ana"), cluster.leader()
    ana.timeout_s = 10
    screen = look(ana)
    cluster.signal(controller, signal.SIGSTOP)
    try:
        expect(screen["connection"]).to_have_text("Out of date")
        expect(screen["banner"]).to_contain_text("controller")
    finally:
        cluster.signal(controller, signal.SIGKILL)
    cluster.operator.book("alloc -J afterwards --gpus 2 -t 3h")
    screen.place_of("afterwards")
    expect(screen["connection"]).to_have_text("Live")
    expect(screen["banner"]).to_be_hidden()


def test_a_write_whose_answer_is_lost_is_safe_to_try_again(cluster: Cluster, look: Look) -> None:
    screen = look(cluster.operator)

    def lose_the_answer(route: Route) -> None:
        route.fetch()
        route.abort()

    screen.page.route("**/api/alloc", lose_the_answer, times=1)
    screen["new"].click()
    screen.button("Book it").click()
    expect(screen["reserve-note"]).to_contain_text("safe to try again")
    screen.button("Book it").click()
    expect(screen["facts"]).to_contain_text("reservation #1")
    assert len(cluster.operator.allocations()) == 1


def test_it_says_when_it_is_out_of_date_and_keeps_what_it_knew(cluster: Cluster, look: Look) -> None:
    cluster.operator.book("alloc -J known --gpus 2 -t 3h")
    screen = look(cluster.operator)
    screen.place_of("known")
    screen.server.terminate()
    expect(screen["connection"]).to_have_text("Out of date")
    expect(screen["banner"]).to_contain_text("has stopped")
    assert screen.shows("known")


def test_the_secret_leaves_the_address_bar_and_another_tab_gets_nothing(cluster: Cluster, look: Look) -> None:
    screen = look(cluster.operator)
    assert "secret" not in screen.page.url and screen.page.context.cookies() == []
    other = screen.page.context.new_page()
    other.goto(screen.page.url)
    expect(other.locator("#banner")).to_contain_text("open the link")
    expect(other.locator("#summary")).to_be_empty()
    other.goto(screen.link)
    expect(other.locator("#summary")).to_contain_text(re.compile("8 GPUs"))


def test_a_job_that_waits_for_a_stopped_node_is_not_drawn_on_the_one_that_it_has_left(
    cluster: Cluster, look: Look
) -> None:
    wide = cluster.operator.book("submit -J wide --gpus 8 -t 3-0 --wrap 'sleep 600'")
    screen = look(cluster.operator)

    def bars() -> list[float]:
        return [y for text, (_, y) in screen.labels() if text == "wide"]

    wait_for("it is drawn on both nodes", lambda: len(bars()) == 2)
    agent = next(process for process in cluster.processes() if process["name"] == "n2")
    cluster.signal(agent, signal.SIGSTOP)
    try:
        cluster.operator.output(f"cancel {wide['id']}")
        wait_for("it is drawn on one node", lambda: len(bars()) == 1)
        assert abs(bars()[0] - screen.place_of("n2")[1]) < 5
    finally:
        cluster.signal(agent, signal.SIGCONT)
