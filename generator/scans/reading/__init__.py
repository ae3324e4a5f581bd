"""Finds a scan's images and settings, and says what they hold."""
