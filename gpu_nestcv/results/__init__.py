"""What comes back: the result, its statistics, its findings and its summary."""
