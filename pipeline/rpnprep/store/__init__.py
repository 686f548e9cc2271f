"""The output on disk: its tables, files, manifest and lock."""
