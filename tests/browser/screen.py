"""The page in a browser's tab, with ways to find things on it as a user would."""

from pathlib import Path

from cluster import Person, wait_for
from playwright.sync_api import Locator, Page, expect

Point = tuple[float, float]


class Screen:
    def __init__(self, page: Page, person: Person) -> None:
        self.page = page
        self.server, self.link = person.serve_page()
        self.faults: list[str] = []
        origin = self.link.partition("#")[0]
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("dialog", lambda dialog: self.faults.append(f"a dialog: {dialog.message}"))
        page.on("request", lambda sent: None if sent.url.startswith(origin) else self.faults.append(sent.url))
        page.on("console", lambda said: self.faults.append(said.text) if "Policy" in said.text else None)
        page.add_init_script(path=Path(__file__).with_name("probe.js"))
        page.goto(self.link)
        expect(self["connection"]).to_have_text("Live")
        expect(self["summary"]).to_contain_text("held")

    def __getitem__(self, name: str) -> Locator:
        return self.page.locator(f"#{name}")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)

    def labels(self) -> list[tuple[str, Point]]:
        """What is written on the timeline, and where in the window."""
        texts, corner = self.page.evaluate(
            """() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => {
                done([drawn.texts, document.getElementById("canvas").getBoundingClientRect()]);
            })))"""
        )
        return [(text, (corner["x"] + x, corner["y"] + y)) for text, x, y in texts]

    def shows(self, text: str) -> bool:
        return text in dict(self.labels())

    def place_of(self, text: str) -> Point:
        return wait_for(f"the timeline shows {text}", lambda: dict(self.labels()).get(text))

    def height_of(self, index: int) -> float:
        """The height in the window of the row for this GPU of the first node."""
        return next(y for text, (_, y) in self.labels() if text == str(index))

    def click(self, text: str) -> None:
        x, y = self.place_of(text)
        self.page.mouse.click(x + 4, y)

    def drag(self, start: Point, end: Point) -> None:
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=4)
        self.page.mouse.up()
