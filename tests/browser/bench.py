"""How smooth the page is at 10,000 GPUs. `make ui-bench` runs it."""

from pathlib import Path
from statistics import median, quantiles

from cluster import Cluster
from playwright.sync_api import Browser, expect

FRAMES = 600
# Scrolls and pans in every frame, and gives the time from each frame to the next.
MOVE = """async (frames) => {
    const gaps = [];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < frames; ) {
        document.getElementById("timeline").scrollTop += 40;
        document.getElementById("canvas").dispatchEvent(new WheelEvent("wheel", { deltaX: gaps.length % 80 - 39.5 }));
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def test_scrolling(browser: Browser, cluster: Cluster) -> None:
    with browser.new_context(viewport={"width": 1920, "height": 1080}) as context:
        page = context.new_page()
        page.add_init_script(path=Path(__file__).with_name("crowd.js"))
        page.goto(cluster.operator.serve_page()[1])
        expect(page.locator("#summary")).to_contain_text("10,000 of 10,000 GPUs held")
        tools = context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy_ms() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return 1000 * float(next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration"))

        for height in (13, 2):
            page.locator("#row-height").fill(str(height))
            before = busy_ms()
            gaps = page.evaluate(MOVE, FRAMES)
            print(
                f"\nRows of {height} px: {(busy_ms() - before) / FRAMES:.1f} ms of the page's thread a frame; "
                f"between frames, median {median(gaps):.1f} ms, 99th percentile {quantiles(gaps, n=100)[98]:.1f} ms"
            )
