"""The only folder that `stallscope record` adds to PYTHONPATH. Keep other modules out of it."""
