"""The parts of foreign_objects.py."""
