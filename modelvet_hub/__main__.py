"""The entry point of the `modelvet-hub` command."""

import sys


def main() -> None:
    """Load the command line and run it. Ctrl-C while it loads is no fault, and shows none."""
    try:
        from modelvet_hub.cli import app
    except KeyboardInterrupt:
        sys.exit(130)
    app.main()


if __name__ == "__main__":
    main()
