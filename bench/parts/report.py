"""Writing the report of a large run, and using it in Chromium. No peer has such a page."""

from importlib.util import find_spec

from lab import TRUEUP, check
from support_flow import support_flow
from table import Missing

from support.browser import find_chromium, launched, open_page


def write(lab, root):
    timed = lab.run([TRUEUP, "report"], cwd=root)
    return {"ms": timed.ms, "megabytes": (root / "report.html").stat().st_size / 1e6}


def browse(file):
    """CPU time in the page's thread."""
    if not (find_chromium() and find_spec("playwright")):
        raise Missing("Chromium or Playwright is not installed")
    with launched() as browser:
        page, costs = open_page(browser, file), {}
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy():
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        page.goto("about:blank")
        actions = {
            "open": lambda: page.goto(file.as_uri()),
            "search": lambda: page.fill("input", "T-4321 charged"),
            "clear": lambda: page.fill("input", ""),
            "filter": lambda: page.select_option("[name=kind]", "repaired"),
            "unfold": lambda: page.click("#calls tbody tr"),
        }
        for name, action in actions.items():
            before = 0 if name == "open" else busy()
            action()
            costs[name] = (busy() - before) * 1000
        check(page.faults, [], "the list of the page's faults")
    return costs


def rows(lab):
    calls, root = lab.pick(20, 10_000), lab.folder()
    support_flow(root, 0).run(params={"tickets": calls // 2, "edited": 0})
    name = f"Report of {calls:,} calls"
    yield lab.race({"trueup": lambda: write(lab, root)}, 1).row(f"{name}, write", None)
    race = lab.race({"trueup": lambda: browse(root / "report.html")}, 1)
    for action in ("open", "search"):
        yield race.row(f"{name}, {action}", None, cost=action)
