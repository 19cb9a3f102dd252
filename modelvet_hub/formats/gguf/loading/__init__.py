"""Tells from its header whether llama.cpp will load a GGUF, and how much memory it will take.

`llama_cpp.json` holds what one build of llama.cpp requires of each architecture. It is written by
`python -m scripts.loader_facts` and read by `table.py`. While a file is inspected, `header.py`
keeps its keys and shapes. `language_models.py` then joins the shards of each model, and
`problems.py` compares them with the table.
"""
