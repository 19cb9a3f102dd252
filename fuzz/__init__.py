"""Coverage-guided fuzzing. Not shipped, and not part of CI."""
