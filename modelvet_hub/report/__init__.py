"""Outputs, one module each, all drawn from the one result model."""
