"""What the page shows."""

import re
import shlex
from collections.abc import Callable
from itertools import pairwise

from cluster import Cluster, Person, fleet, wait_for
from playwright.sync_api import expect
from screen import Screen

Look = Callable[[Person], Screen]


def test_a_bar_lies_on_its_gpus_and_its_time_and_comes_and_goes_live(cluster: Cluster, look: Look) -> None:
    ana = cluster.user("ana")
    screen = look(ana)
    expect(screen["summary"]).to_contain_text("0 of 8 GPUs held")
    first = ana.book("alloc -J first -w n2 --gpus 4 -t 3h")
    ana.book("alloc -J second -w n2 --gpus 4 -t 3h")
    expect(screen["summary"]).to_contain_text("4 of 8 GPUs held")
    (now, top), (later, same_top) = screen.place_of("first"), screen.place_of("second")
    assert top == same_top and abs(top - screen.place_of("n2")[1]) < 5
    hours = sorted(x for text, (x, _) in screen.labels() if re.fullmatch(r"\d\d:00", text))
    hour = max(gap for a, b in pairwise(hours) if (gap := b - a) < 100)
    assert abs(later - now - 3 * hour) < 6

    ana.book(f"release {first['id']}")
    expect(screen["summary"]).to_contain_text("0 of 8 GPUs held")
    wait_for("its bar has gone", lambda: not screen.shows("first"))


def test_what_ended_before_the_page_was_opened_is_there_too(cluster: Cluster, look: Look) -> None:
    past = cluster.operator.book("submit -J past --gpus 8 --wrap 'exit 3'")
    wait_for("it has failed", lambda: cluster.operator.show(past)["state"] == "failed")
    screen = look(cluster.operator)
    screen["timeline"].focus()

    def previous_is_spoken() -> bool:
        screen.press("p")
        return "past" in screen["spoken"].inner_text()

    wait_for("the past has been fetched", previous_is_spoken)
    screen.press("Enter")
    expect(screen["facts"]).to_contain_text(re.compile("Failed job.*Exit code3"))


def test_the_queue_lists_its_first_hundred_soonest_first(cluster: Cluster, look: Look) -> None:
    hours = [(37 * number) % 103 + 1 for number in range(103)]
    for hour in hours:
        cluster.operator.book(f"alloc -J h{hour} --gpus 1 --at now+{hour}h -t 10m")
    screen = look(cluster.operator)
    expect(screen["panel"].locator("strong")).to_have_text([f"h{hour}" for hour in sorted(hours)[:100]])
    expect(screen["panel"]).to_contain_text("And 3 more")


def test_a_waiting_job_says_why_and_leads_to_what_is_in_its_way(cluster: Cluster, look: Look) -> None:
    holder = cluster.user("ben").book("alloc -J training --gpus 8 -t 2h")
    cluster.operator.book("submit -J waiting --gpus 4 -t 2h --wrap true")
    screen = look(cluster.user("ana"))
    expect(screen["panel"].get_by_role("button")).to_have_text([re.compile("waiting.*4 GPUs for 2h")])
    screen.page.mouse.move(*screen.place_of("waiting"))
    expect(screen["tip"]).to_contain_text("Booked job")
    screen.click("waiting")
    expect(screen["facts"]).to_contain_text("as promised")
    expect(screen["facts"].locator(".why")).to_contain_text(f"allocation {holder['id']}")
    screen["facts"].get_by_role("button", name="training").click()
    expect(screen["facts"]).to_contain_text("n1: 0–3; n2: 0–3")
    expect(screen["actions"]).to_be_hidden()


def test_what_users_write_stays_text(cluster: Cluster, look: Look) -> None:
    script, image = "<script>alert(1)</script>", "<img src=x onerror=alert(2)>"
    cluster.operator.book(f"submit -J {shlex.quote(script)} --gpus 8 -t 4h --wrap 'sleep 600'")
    cluster.operator.book(f"submit -J {shlex.quote(image)} --comment {shlex.quote(image)} --gpus 4 -t 4h --wrap true")
    screen = look(cluster.operator)
    expect(screen["panel"]).to_contain_text(image)
    screen.page.mouse.move(*screen.place_of(script))
    expect(screen["tip"]).to_contain_text(script)
    screen.click(image)
    expect(screen["facts"].locator("dl")).to_contain_text(image)
    expect(screen["facts"].locator(".why")).to_contain_text(script)
    screen["cancel"].click()
    expect(screen["confirm"]).to_contain_text(f"Cancel {image}?")
    screen.press("Escape")
    cluster.operator.output(f"drain n1 --reason {shlex.quote(image)}")
    screen["nodes"].click()
    expect(screen["panel"].get_by_role("button", name="n1")).to_contain_text(image)
    assert [screen.page.locator(tag).count() for tag in ("script", "img")] == [1, 1]


def test_a_name_cannot_reverse_or_hide_what_follows_it(cluster: Cluster, look: Look) -> None:
    written, shown = "ab\u202ecd\u200bef", r"ab\u{202e}cd\u{200b}ef"
    cluster.operator.book(f"submit -J {written} --comment {written} --gpus 8 -t 4h --wrap 'sleep 600'")
    screen = look(cluster.operator)
    screen.click(shown)
    expect(screen["facts"].locator("dl")).to_contain_text(shown)
    assert not {"\u202e", "\u200b"} & set(screen.page.locator("body").inner_text())


def test_the_filter_leaves_the_nodes_and_the_queue_that_match(cluster: Cluster, look: Look) -> None:
    ana, ben = cluster.user("ana"), cluster.user("ben")
    ana.book("alloc -J vision -w n1 --gpus 4 --at now+1h -t 3h")
    ben.book("alloc -J speech -w n2 --gpus 4 --at now+1h -t 3h")
    screen = look(ana)

    def leaves(*names: str) -> None:
        among = ["n1", "n2", "vision", "speech"]
        wait_for(f"it shows {names}", lambda: tuple(name for name in among if screen.shows(name)) == names)
        expect(screen["panel"].locator("strong")).to_have_text([name for name in names if name in among[2:]])

    for words, left in [("BEN", ["n2", "speech"]), ("n1 h100", ["n1", "vision"]), ("#2", ["n2", "speech"])]:
        screen["filter"].fill(words)
        leaves(*left)
    screen["filter"].fill("ben vision")
    expect(screen["empty"]).to_have_text("No GPU matches the filter.")
    screen["filter"].fill("")
    leaves("n1", "n2", "vision", "speech")
    screen["mine"].click()
    leaves("n1", "vision")


def test_zooming_and_panning_bring_a_later_booking_into_sight(cluster: Cluster, look: Look) -> None:
    cluster.operator.book("alloc -J later --gpus 4 --at now+20h -t 10h")
    screen = look(cluster.operator)
    expect(screen["panel"]).to_contain_text("later")
    x, y = screen.place_of("n2")

    def zoom_out() -> None:
        screen.page.keyboard.down("Control")
        for _ in range(6):
            screen.page.mouse.wheel(0, 100)
        screen.page.keyboard.up("Control")

    ways: list[Callable[[], None]] = [
        screen.button("2d").click,
        zoom_out,
        lambda: screen.page.mouse.wheel(1200, 0),
        screen["panel"].get_by_role("button").click,
    ]
    for way in ways:
        screen.button("12h").click()
        wait_for("it is out of sight", lambda: not screen.shows("later"))
        screen.page.mouse.move(x + 300, y)
        way()
        screen.place_of("later")


def test_the_lists_show_faults_and_idle_gpus(cluster: Cluster, look: Look) -> None:
    cluster.user("ben").book("alloc -J forgotten -w n1 --gpus 2 -t 2h")
    cluster.operator.output("drain n2 --gpu 3 --reason 'too hot'")
    screen = look(cluster.user("ana"))
    expect(screen["summary"]).to_contain_text("1 out of service")
    screen["nodes"].click()
    expect(screen["panel"].get_by_role("button")).to_have_text([re.compile("n2.*GPU 3: .*too hot"), re.compile("n1")])
    screen["idle"].click()
    expect(screen["panel"]).to_contain_text(re.compile("forgotten.*idle for.*ben.*2 of 2 GPUs"))


def test_it_follows_the_systems_theme_until_one_is_chosen(cluster: Cluster, look: Look) -> None:
    screen = look(cluster.operator)
    shades = """() => {
        const canvas = document.getElementById("canvas");
        const drawn = canvas.getContext("2d").getImageData(1, 1, 1, 1).data[0];
        return [drawn, Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])];
    }"""

    def turns(is_dark: bool) -> None:
        wait_for("the theme changes", lambda: all((red < 128) == is_dark for red in screen.page.evaluate(shades)))

    turns(is_dark=False)
    screen.page.emulate_media(color_scheme="dark")
    turns(is_dark=True)
    screen.button("Light").click()
    turns(is_dark=False)
    screen.page.reload()
    expect(screen["connection"]).to_have_text("Live")
    turns(is_dark=False)


def test_a_frame_draws_only_what_is_in_sight_of_ten_thousand_gpus(
    start: Callable[[str, int], Cluster], look: Look
) -> None:
    cluster = start(fleet(nodes=40, gpus=250), 1)
    cluster.operator.book("alloc -J last -w n40 --gpus 250 -t 4h")
    screen = look(cluster.operator)
    expect(screen["summary"]).to_contain_text("250 of 10,000 GPUs held")
    screen.place_of("n1")
    screen["timeline"].focus()
    screen.press("End")
    for label in ("249", "n40", "last"):
        assert 0 < screen.place_of(label)[1] < 760
    expect(screen["spoken"]).to_contain_text("n40 GPU 249")
    assert screen.page.evaluate("drawn.shapes + drawn.texts.length") < 300
    assert screen.page.locator("*").count() < 300
