"""What `guarded` serves. docs/predictions.md explains it."""
