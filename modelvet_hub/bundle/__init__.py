"""Signed bundles: a model made of parts from several libraries, saved and loaded in one call."""

from modelvet_hub.bundle.loading import load_model
from modelvet_hub.bundle.saving import save_model
from modelvet_hub.bundle.serializers import register_serializer
from modelvet_hub.bundle.validation import ModelValidationError

__all__ = ["ModelValidationError", "load_model", "register_serializer", "save_model"]
