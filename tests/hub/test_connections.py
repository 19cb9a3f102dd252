"""The connections that a real download opens."""

import time

import pytest

from modelvet_hub import safe_hf_hub_download
from modelvet_hub.hub.concurrency import FIRST_CONNECTIONS, PROCESS_CEILING
from testkit import faults, models
from testkit.faults import on
from testkit.hub import Blob, Reply

MIB = 1 << 20


def publish(hub, mib):
    header = models.safetensors_header({"weight": mib * MIB})
    hub.add("org/m", {"m.safetensors": Blob(header, len(header) + mib * MIB)})


def count(hub, kind):
    return sum(request.kind == kind for request in hub.log)


@pytest.mark.parametrize("max_workers", [None, 12])
def test_connections_grow_within_the_limit_and_resolve_requests_do_not(hub, here, max_workers):
    publish(hub, 128)
    hub.rate = 2e6
    safe_hf_hub_download("org/m", "m.safetensors", max_workers=max_workers)
    assert FIRST_CONNECTIONS < hub.sending.most <= (max_workers or PROCESS_CEILING) + 1
    assert count(hub, "resolve") == 1


@pytest.mark.parametrize("status", [429, 503])
def test_a_server_that_allows_few_connections_is_given_few(hub, here, monkeypatch, status):
    monkeypatch.setenv("MODELVET_RETRY_SECONDS", "40")
    publish(hub, 96)
    hub.rate, refusals = 40e6, []

    def at_most_two(request, reply):
        if hub.sending.now >= 2:
            refusals.append(request)
            return Reply(status)
        return None

    hub.faults.append(on("cdn", at_most_two))
    safe_hf_hub_download("org/m", "m.safetensors")
    assert 0 < len(refusals) < 24  # without backing off, it would be hundreds


def test_an_expired_address_is_renewed_once_for_all_connections(hub, here):
    publish(hub, 64)

    def expire(request, reply):
        hub.epoch += 1

    hub.faults.append(on("cdn", expire, times=1))
    safe_hf_hub_download("org/m", "m.safetensors")
    assert count(hub, "resolve") == 2


def test_a_failing_resolve_route_is_not_asked_by_each_connection(hub, here):
    publish(hub, 64)

    def expire(request, reply):
        hub.epoch += 1

    def fail_slowly(request, reply):
        time.sleep(0.3)
        return Reply(502)

    hub.faults += [on("cdn", expire, times=1), on("resolve", fail_slowly, after=1)]
    with pytest.raises(ConnectionError, match="HTTP 502"):
        safe_hf_hub_download("org/m", "m.safetensors")
    assert count(hub, "resolve") < 20  # eight connections on their own would ask over 30 times


def test_a_download_outlasts_an_outage_in_its_middle(hub, here, monkeypatch, caplog):
    monkeypatch.setenv("MODELVET_RETRY_SECONDS", "40")
    publish(hub, 64)
    hub.faults.append(on("cdn", faults.outage(1.5, faults.hang_up), after=5))
    safe_hf_hub_download("org/m", "m.safetensors")
    assert caplog.text.count("Trying again for up to 40 s") == 1
