"""Two replicas on one small cache, under cuts, rate limits, pushes and changes of policy.

MODELVET_SOAK_SECONDS sets the length and MODELVET_SOAK_SEED the seed. The seed fixes what each
thread does, though not how the threads interleave.
"""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

from testkit import faults, models
from testkit.hub import Reply
from testkit.serving import MIB, eventually

SECONDS = float(os.environ.get("MODELVET_SOAK_SECONDS", 3))
SEED = int(os.environ.get("MODELVET_SOAK_SEED", 0))
CLIENTS, MAX_CACHE = 6, 7 * MIB
REPOS = ("org/a", "org/b", "datasets/org/c")
BANNED, PICKLE = "org/b", "pytorch_model.bin"
POLICIES = ("# the defaults", f'[[denials]]\nrepo = "{BANNED}"\nreason = "x"', 'max-size = "1GB"')
LARGE = [models.safetensors(4 * MIB, seed) for seed in range(3)]
MEDIUM = [models.safetensors(300_000, seed) for seed in range(8)]
# What a 5xx must say. The Hub breaks nothing else, so any other is the server's own.
UPSTREAM_CAUSES = ("rate limit", "Gave up")


def push(hub, repo, choice):
    files = {
        "model.safetensors": choice.choice(LARGE),
        "parts/other.safetensors": choice.choice(MEDIUM),
        "rows.txt": b"%d\n" % choice.randrange(100) * 100_000,
        "config.json": b'{"seed": %d}' % choice.randrange(100),
        PICKLE: models.CODE_PICKLE,
    }
    hub.add(repo, files)
    return list(files)


def unreliable(choice):
    def fault(request, reply):
        luck = choice.random()
        if luck < 0.03:
            return Reply(429, {"Retry-After": "0" if luck < 0.025 else "100"})
        if luck < 0.1 and request.method == "GET" and reply.status < 300:
            return faults.cut(choice.randrange(200_000))(request, reply)
        return None

    return fault


def ask(hub, server, choice, names):
    """Make one request, check the answer, and return its kind."""
    repo, name, start = choice.choice(REPOS), choice.choice(names), choice.randrange(10)
    part, piece = choice.choice(
        [(None, slice(None))] * 3
        + [
            (f"{start}-", slice(start, None)),
            (f"{start}-9", slice(start, 10)),
            ("-5", slice(-5, None)),
        ]
    )
    if choice.random() < 0.05:  # a client that leaves
        with suppress(OSError, HTTPException):
            server.open(f"/{repo}/resolve/main/{name}").close()
        return "left"
    answer = server.file(name, repo, part, token=choice.choice([None, "hf_a", "hf_b"]))
    if answer.status >= 500:
        assert any(cause in answer.error for cause in UPSTREAM_CAUSES), answer.error
    elif answer.status == 403:
        assert name == PICKLE or (repo == BANNED and "[policy.denied]" in answer.error), (
            answer.error
        )
    elif answer.status != 307:
        assert answer.status in (200, 206) and name != PICKLE, (answer.status, answer.error)
        content = hub.repos[repo].commits[answer.headers["X-Repo-Commit"]][name].data[piece]
        is_right = answer.body == content if answer.complete else content.startswith(answer.body)
        assert is_right, (repo, name, part)
    return answer.status if answer.complete else "cut"


def bytes_in(cache):
    total = 0
    for folder, _, names in os.walk(cache):
        for name in names if "--" in folder else ():
            with suppress(OSError):
                total += os.lstat(f"{folder}/{name}").st_size
    return total


@pytest.mark.timeout(SECONDS + 120)
def test_soak(hub, serve, tmp_path):
    choice = random.Random(SEED)
    for repo in REPOS:
        names = push(hub, repo, choice)
    (policy := tmp_path / "policy.toml").write_text(POLICIES[0])
    limits = {"ACCESS_SECONDS": 0.3, "POLICY_POLL_SECONDS": 0.1, "POLICY_SETTLE_SECONDS": 0.01}
    options = ("--policy", policy, "--max-cache", MAX_CACHE)
    replicas = [serve(*options, limits=limits, child=SECONDS > 30) for _ in range(2)]
    hub.faults.append(unreliable(random.Random(SEED)))
    end, peak = time.monotonic() + SECONDS, 0

    def client(number):
        own, answers = random.Random(f"{SEED} {number}"), Counter()
        while time.monotonic() < end or answers.total() < 10:
            answers[ask(hub, own.choice(replicas), own, names)] += 1
        return answers

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, number) for number in range(CLIENTS)]
        while not all(each.done() for each in clients):
            push(hub, choice.choice(REPOS), choice)
            (edited := tmp_path / "edited").write_text(choice.choice(POLICIES))
            edited.replace(policy)
            peak = max(peak, bytes_in(replicas[0].cache))
            hub.log.clear()
            time.sleep(min(SECONDS / 6, 2))
    answers = sum((each.result() for each in clients), Counter())
    print(f"Answers: {dict(answers)}. Peak of the cache: {peak / MIB:.1f} MiB.")
    assert answers[200] + answers[206] > answers.total() / 3

    for replica in replicas:
        assert not replica.log(event="fault")
        for line in replica.log(decision="error"):
            assert any(cause in line["reason"] for cause in UPSTREAM_CAUSES), line
        assert not [line for line in replica.log(event="notice") if "differs" in line["text"]]
    # Files in use stay whatever the limit, and there are only so many different ones.
    assert peak <= MAX_CACHE + len(REPOS) * len(LARGE) * len(LARGE[0])
    eventually(lambda: bytes_in(replicas[0].cache) <= 1.05 * MAX_CACHE)
