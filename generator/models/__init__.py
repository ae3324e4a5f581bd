"""Object models: the file format, the built-in ones, and making one from a volume."""
