"""The checks that span files."""

from modelvet_hub.formats.routing import check_repo

__all__ = ["check_repo"]
