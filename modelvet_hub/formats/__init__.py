"""The checks: each reads a file's bytes and says what it found. None does I/O of its own.

A format is one folder or module, which defines its row (`format.py`) and holds its check and its
rules. `table.py` lists the rows. The gate calls `routing.inspect_as` for each file, and then
`routing.check_repo` for the repo. All of that work is charged to one budget (`budget.py`). The
policy, not a check, decides what a finding leads to.
"""
