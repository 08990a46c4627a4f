"""Finding, reading, converting and merging checkpoint files."""
