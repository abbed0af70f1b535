"""Laying out rows and progress for a terminal or a pipe."""
