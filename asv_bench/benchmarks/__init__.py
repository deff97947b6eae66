"""The asv suite. Nothing here imports the package until a benchmark runs, so any commit loads."""
