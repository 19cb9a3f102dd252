"""Regenerate the table of what llama.cpp requires of a model, by watching a real build.

    MODELVET_LLAMA_CPP=PREFIX python -m scripts.loader_facts [ARCHITECTURE ...]

The build is shown a few hundred random headers for each architecture (`samples.py`), and reports
the keys and tensors that it asks for (`loader.py`). `key_facts.py` and `tensor_facts.py` look for
the formulas that explain those requests, and `run_facts.py` runs tiny models to find what only
stops llama.cpp later. `names.py` finds the architectures and tokenizers that the build knows.
"""
