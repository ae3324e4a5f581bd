"""Closed surfaces between labels, as triangles."""
