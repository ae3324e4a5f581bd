"""Feldkamp, Davis and Kress reconstruction of cone, fan and parallel beams."""
