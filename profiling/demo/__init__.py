"""Seeded writers of real file formats: demo runs, test data and benchmark data."""
