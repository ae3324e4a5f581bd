"""What training reads: the stream, a fixed set, or real images."""
