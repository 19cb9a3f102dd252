"""The command line. Each command is one small module, which `app` registers.

A command declares its options, calls `api/` and prints the result. It imports what it calls inside
its function, so that `--help` and shell completion wait neither for an HTTP stack nor for rich.
"""
