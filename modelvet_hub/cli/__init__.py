"""The command line: one small module a command. Heavy imports wait until one runs."""
