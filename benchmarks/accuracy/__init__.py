"""Runs with planted causes, and the score that Stallscope earns on them."""
