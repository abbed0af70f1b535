"""Parsing CSV and xlsx files into rows and rejects."""
