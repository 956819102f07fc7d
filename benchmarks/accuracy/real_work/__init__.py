"""Accuracy on real work: jobs in real frameworks, recorded by the real command."""
