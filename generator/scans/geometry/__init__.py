"""Where a scan's source, axis and detector stood."""
