"""What every package shares: validation, files, the run store and migrations."""
