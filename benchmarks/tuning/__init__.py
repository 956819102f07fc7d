"""How close `stallscope tune` comes to a grid search, on real jobs."""
