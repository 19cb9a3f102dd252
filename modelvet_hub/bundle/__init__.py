"""Signed bundles: a model made of parts from several libraries, saved and loaded in one call.

This package is a user of the gate. `save_model` (saving.py) writes the parts and signs them as
`modelvet-hub sign` would. `load_model` (loading.py) has the gate check the signature and every
file, and only then deserialises. It is the one place in the project that unpickles.

layout.py names a bundle's files, serializers.py writes and reads them, and
validation.py checks that the loaded model still gives the recorded results.
"""

from modelvet_hub.bundle.loading import load_model
from modelvet_hub.bundle.saving import save_model
from modelvet_hub.bundle.serializers import register_serializer
from modelvet_hub.bundle.validation import ModelValidationError

__all__ = ["ModelValidationError", "load_model", "register_serializer", "save_model"]
