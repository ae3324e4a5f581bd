"""Per-pixel code that runs on CPU threads and on CUDA alike."""
