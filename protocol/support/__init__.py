"""Files, progress and text tables, for all packages."""
