"""Delivering the notifications that the database has queued."""
