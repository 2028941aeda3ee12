"""What is evaluated: data, splits, metrics and searches."""
