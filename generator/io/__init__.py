"""The one reader of scans, radiographs, masks and volumes. docs/files.md describes it."""
