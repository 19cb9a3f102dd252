"""The functions that users and the command line call."""
