"""Take docs/console.png from the team demo, in Chromium: `python -m scripts.console_png`."""

import tempfile
from pathlib import Path

from examples.demo_team import team_server
from testkit.console import chromium_page

PICTURE = Path(__file__).parents[1] / "docs" / "console.png"

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        team_server(Path(scratch)) as server,
        chromium_page() as page,
    ):
        page.set_viewport_size({"width": 1040, "height": 826})
        page.goto(server.console)
        page.get_by_role("link", name="acme/legacy-ner").click()
        page.get_by_role("heading", name="Who asked").wait_for()
        page.screenshot(path=PICTURE)
