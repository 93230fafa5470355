"""Reserving, extending and cancelling, by pointer and by keyboard."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from cluster import Cluster, Person, wait_for
from playwright.sync_api import expect
from screen import Screen

Look = Callable[[Person], Screen]


def local(time: str) -> datetime:
    return datetime.fromisoformat(time).astimezone(ZoneInfo("Asia/Kolkata"))


def test_a_drag_reserves_the_window_and_the_gpus_under_it(cluster: Cluster, look: Look) -> None:
    ana = cluster.user("ana")
    screen = look(ana)
    screen.place_of("n1")
    hours = sorted((x, text) for text, (x, _) in screen.labels() if re.fullmatch(r"\d\d:00", text))
    (left, start), (right, end) = hours[-4], hours[-2]
    screen.drag((left + 8, screen.height_of(0)), (right - 8, screen.height_of(2)))
    expect(screen["reserve-note"]).to_contain_text("You would get n1: 0–2")
    screen["reserve-name"].fill("it's mine")
    expect(screen["reserve-command"]).to_contain_text("berth alloc '--job-name=it'\\''s mine' --gpus=h100:3")
    screen.button("Book it").dblclick()
    screen.place_of("it's mine")

    [made] = ana.allocations()
    assert (made["user"], made["name"], made["state"]) == ("ana", "it's mine", "booked")
    assert [f"{local(made[edge]):%H:%M}" for edge in ("start", "end")] == [start, end]
    assert [(node["name"], len(node["gpus"])) for node in made["nodes"]] == [("n1", 3)]


def test_a_window_that_is_taken_is_refused_with_the_reason(cluster: Cluster, look: Look) -> None:
    cluster.user("ben").book("alloc -J taken -w n1 --gpus 4 --at now+4h -t 2h")
    screen = look(cluster.user("ana"))
    x, _ = screen.place_of("taken")
    screen.drag((x - 100, screen.height_of(0)), (x + 50, screen.height_of(1)))
    screen.button("Book it").click()
    expect(screen["reserve-note"]).to_contain_text("earliest")
    expect(screen["reserve-note"]).to_have_class(re.compile("bad"))
    assert len(cluster.operator.allocations()) == 1


def test_the_owner_extends_and_cancels(cluster: Cluster, look: Look) -> None:
    ana = cluster.user("ana")
    own = ana.book("alloc -J own -w n1 --gpus 4 -t 2h")
    cluster.user("ben").book("alloc -J next -w n1 --gpus 4 --at now+210m -t 2h")
    screen = look(ana)
    screen.click("own")
    screen.button("Extend").click()
    expect(screen["details-note"]).to_contain_text("It now ends at")
    extended = local(ana.show(own)["end"])
    assert extended == local(own["end"]).replace(microsecond=0) + timedelta(hours=1)
    expect(screen["facts"]).to_contain_text(f"{extended:%H:%M}")
    screen.button("Extend").click()
    expect(screen["details-note"]).to_have_class(re.compile("bad"))

    screen["cancel"].click()
    screen.button("Keep it").click()
    assert (ana.show(own)["state"], local(ana.show(own)["end"])) == ("running", extended)
    screen["cancel"].click()
    screen.button("Yes, cancel it").click()
    expect(screen["facts"]).to_contain_text("Cancelled reservation")
    expect(screen["actions"]).to_be_hidden()
    assert ana.show(own)["state"] == "cancelled"


def test_the_keyboard_alone_reserves_inspects_and_cancels(cluster: Cluster, look: Look) -> None:
    ana = cluster.user("ana")
    screen = look(ana)
    screen.press("?")
    expect(screen["keys"]).to_be_visible()
    screen.press("Escape", "/", "n", "2")
    wait_for("only n2 is left", lambda: screen.shows("n2") and not screen.shows("n1"))
    screen.press("Enter", *["ArrowRight"] * 5, *["Shift+ArrowRight"] * 7, "Shift+ArrowDown")
    expect(screen["spoken"]).to_contain_text("2 GPUs for 2h")
    screen.press("Enter")
    screen.page.keyboard.type("typed\n")
    expect(screen["facts"]).to_contain_text("n2: 0–1")
    [made] = ana.allocations()
    assert (made["name"], made["time_limit_s"]) == ("typed", 7200)

    screen.place_of("typed")
    screen.press("Escape", "Home", "t", "n")
    expect(screen["details"]).to_be_hidden()
    expect(screen["spoken"]).to_contain_text("typed")
    screen.press("Enter")
    expect(screen["cancel"]).to_be_visible()

    def tab_to(name: str) -> None:
        for _ in range(20):
            screen.press("Tab")
            if screen.page.evaluate("document.activeElement.id") == name:
                return
        raise AssertionError(f"Tab does not reach {name}")

    tab_to("cancel")
    screen.press("Enter", "Tab", "Enter")
    expect(screen["facts"]).to_contain_text("Cancelled reservation")
    tab_to("queue")
    screen.press("ArrowLeft")
    expect(screen["panel"]).to_contain_text("leader")
