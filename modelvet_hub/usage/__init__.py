"""Who has which model: what `serve` delivered and refused, kept in SQLite.

| Job | Module |
|---|---|
| The database's place, tables and version | `database` |
| Writing to it from a thread, and removing old records | `recorder` |
| The questions that `modelvet-hub usage` and the console ask | `queries` |
| The answers as text, JSON and CSV | `output` |
"""
