"""Picking the origin: the one that was asked for, or the stored copy in its place."""

from __future__ import annotations

from dataclasses import replace

from modelvet_hub.model.errors import CouldNotCheck, Denial, HubDenied, Unreachable
from modelvet_hub.model.listing import Listing
from modelvet_hub.model.observer import Observer
from modelvet_hub.origins.origin import Origin, Query
from modelvet_hub.origins.stored import StoredOrigin


def pick_origin(
    first: Origin, stand_in: StoredOrigin | None, query: Query, observer: Observer
) -> tuple[Origin, Listing]:
    """Return the origin to read from, with its listing.

    The stand-in is picked in offline mode, when the Hub has nothing to add, and when the Hub
    fails. Its files are checked like any others.
    """
    if stand_in and first.offline:
        stand_in = stand_in.or_cache(query)
        return stand_in, stand_in.resolve(query)
    if not stand_in or not (stored := _usable(stand_in, query)):
        return first, first.resolve(query)
    if stand_in.needs_no_hub(stored, query):
        return stand_in, stored
    whole = stand_in.is_known_whole(stored, query.selection)
    query = replace(query, may_be_on_disk=not stand_in.lacking(stored, query.selection))
    try:
        return first, first.resolve(query, patient=not whole)
    except Unreachable as error:
        failure: CouldNotCheck = error
    except HubDenied as error:
        if error.denial is Denial.NO_REVISION or not stand_in.despite_denial:
            raise
        failure = error
    # An outage is routine. A denial, or a copy that may be partial, is worth knowing even so.
    say = observer.notice if whole and isinstance(failure, Unreachable) else observer.warning
    doubt = "" if whole else ", though it may lack some files"
    say(f"{failure} Checking the copy on this disk instead{doubt}.")
    return stand_in, stored


def _usable(stand_in: StoredOrigin, query: Query) -> Listing | None:
    """Return the copy that may replace the Hub without the user having asked for that."""
    try:
        stored = stand_in.find(query)
    except CouldNotCheck:
        return None
    return stored if stored and stand_in.is_this_repo(stored) else None
