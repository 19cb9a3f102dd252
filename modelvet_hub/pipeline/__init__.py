"""The steps that `gate.py` strings together, one module each."""
