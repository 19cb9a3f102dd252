"""What the user lets through, and where that is written down."""
