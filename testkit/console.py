"""Using the console in a test: as a plain HTTP client, or in real Chromium."""

import html
import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlencode, urlsplit

from testkit.machine import words
from testkit.serving import Answer, Endpoint


class Operator(Endpoint):
    """A client that has opened the address which the server printed, and keeps its cookie."""

    def __init__(self, url: str):
        address = urlsplit(url)
        super().__init__(f"http://{address.netloc}")
        self.cookie = self.ask(f"/?{address.query}").headers["Set-Cookie"].partition(";")[0]

    def get(self, path: str, **headers) -> Answer:
        return self.ask(path, headers={"Cookie": self.cookie, **headers})

    def text(self, path: str) -> str:
        """The words of a page, without its markup."""
        answer = self.get(path)
        assert answer.status == 200, words_of(answer)
        return words_of(answer)

    def forms(self, path: str, action: str) -> list[dict[str, str]]:
        """The hidden fields of each form on a page that has this action."""
        page = self.get(path).body.decode()
        return [
            dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form))
            for form in re.findall(rf'(?s)<form method="post" action="{action}">.*?</form>', page)
        ]

    def post(self, action: str, fields: dict, **headers) -> Answer:
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        headers = {"Cookie": self.cookie, "Origin": self.endpoint, **kind, **headers}
        return self.ask(action, "POST", headers=headers, body=urlencode(fields))

    def submit(self, path: str, action: str, **typed) -> str:
        """Fill in a page's first form with this action, and return the words that follow."""
        answer = self.post(action, self.forms(path, action)[0] | typed)
        return self.text(answer.headers["Location"]) if answer.status == 303 else words_of(answer)


def words_of(answer: Answer) -> str:
    text = re.sub(r"</(td|dt|dd)>", " ", answer.body.decode())
    return words(html.unescape(re.sub(r"<[^>]*>", "", text)))


@contextmanager
def chromium_page():
    """Yield a Playwright page of the system's Chromium, or skip the test."""
    import pytest

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not on the PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        # No name but localhost resolves, so the browser reaches loopback only.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        arguments = [rules, "--disable-lcd-text"]  # grey edges keep a screenshot small
        browser = playwright.chromium.launch(executable_path=program, args=arguments)
        try:
            yield browser.new_page()
        finally:
            browser.close()
