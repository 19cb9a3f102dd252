"""The story of docs/rollout.md, with huggingface_hub, Chromium and no restart of the server."""

import hashlib
from pathlib import Path

import pytest
from huggingface_hub import errors, hf_hub_download, snapshot_download

from testkit import checkpoints
from testkit.console import chromium_page
from testkit.serving import Served, eventually
from testkit.whoami import add_accounts

REPO, NAME = "acme/legacy-ner", "pytorch_model.bin"
CONFIG = {"config.json": '{"model_type": "bert"}'}
FIRST, PUSHED = checkpoints.torch_zip(), checkpoints.torch_zip(tensors=2)


def test_refused_approved_pushed_banned_and_traced(tmp_path, hub, here):
    approved_commit = hub.add(REPO, CONFIG | {NAME: FIRST})
    tokens = add_accounts(hub, "data-team", "nightly-ci")
    policy = tmp_path / "modelvet.toml"
    policy.write_text('version = 1\ncontact = "#ml-platform"\n')
    options = ("--policy", policy, "--console-port", 0)
    limits = {"ACCESS_SECONDS": 0}  # so that the push is seen at once
    with (
        chromium_page() as page,
        Served(tmp_path / "server", hub.endpoint, *options, limits=limits) as server,
    ):
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))

        def client(user):
            cache = tmp_path / user
            return {"endpoint": server.endpoint, "token": tokens[user], "cache_dir": cache}

        def open_review():
            def listed():
                page.get_by_role("link", name="Review").click()
                return page.get_by_role("link", name=REPO).count()

            eventually(listed)
            page.get_by_role("link", name=REPO).click()
            page.get_by_role("heading", name="Who asked").wait_for()
            return page.inner_text("main")

        # Refused, with the rule and whom to ask.
        with pytest.raises(errors.HfHubHTTPError, match=r"pickle\.tensors-only") as refusal:
            snapshot_download(REPO, **client("data-team"))
        assert "#ml-platform" in str(refusal.value)

        # Approved in the browser, by keyboard, and delivered.
        page.goto(server.console)
        assert "secret" not in page.url
        review = open_review()
        assert "data-team" in review and hashlib.sha256(FIRST).hexdigest() in review
        page.get_by_label("Reason for approving").focus()
        page.keyboard.type("Holds only tensors.\n")
        assert "Approved" in page.get_by_role("status").inner_text()
        assert Path(snapshot_download(REPO, **client("data-team")), NAME).read_bytes() == FIRST

        # The publisher pushes other weights, which the approval does not cover.
        hub.add(REPO, CONFIG | {NAME: PUSHED})
        with pytest.raises(errors.HfHubHTTPError, match=approved_commit[:7]):
            hf_hub_download(REPO, NAME, **client("nightly-ci"))
        review = open_review()
        assert f"since the approved commit {approved_commit[:7]}" in review
        assert f"{NAME}\tchanged" in review and "nightly-ci" in review

        # Every page fits a narrow window, and needs nothing that the console forbids.
        page.set_viewport_size({"width": 360, "height": 700})
        last, home = (page.url, server.console.partition("?")[0])
        tabs = ("", "models", f"model?name={REPO}", "policy", "traffic")
        for address in (*(home + tab for tab in tabs), last):
            page.goto(address)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
        assert not complaints

        # Banned, so that the cached copy stops loading.
        page.get_by_label("What to ban").select_option(label="The whole repo")
        page.get_by_label("Reason for the ban").fill("The publisher's account was taken over.")
        page.get_by_role("button", name="Ban").click()
        assert "Banned" in page.get_by_role("status").inner_text()
        with pytest.raises(errors.RevisionNotFoundError, match="account was taken over"):
            hf_hub_download(REPO, NAME, **client("data-team"))
        with pytest.raises(errors.RevisionNotFoundError):
            snapshot_download(REPO, **client("data-team"))

        # `usage` names who has it. The job that was only refused does not.
        for subject in (REPO, f"sha256:{hashlib.sha256(FIRST).hexdigest()}"):
            _, answer = server.machine.report("usage", subject)
            delivered = [use for use in answer["uses"] if use["decision"] == "delivered"]
            assert {(u["user"], u["commit"]) for u in delivered} == {("data-team", approved_commit)}
