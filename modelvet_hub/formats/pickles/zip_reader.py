"""The zip reader's former place."""

from modelvet_hub.formats.containers.zip_reader import Zip as Archive

__all__ = ["Archive"]
