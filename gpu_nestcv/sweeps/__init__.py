"""One sweep for each model family."""
