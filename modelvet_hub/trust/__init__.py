"""Manifests, lock files, signatures and keys."""
