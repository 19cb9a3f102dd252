"""Staging, the cache and local folders: the only code that writes model files."""
