"""Listing and range reads: the only code that speaks HTTP."""
