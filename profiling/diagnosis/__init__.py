"""Figures in, findings out."""
