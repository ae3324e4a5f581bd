"""From a scan's readings to line integrals."""
