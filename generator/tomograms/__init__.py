"""Tomograms of drawn phantoms: exact projection, a detector, and filtered back-projection."""
