"""Measurements of Stallscope's speed and accuracy. Nothing here is installed with it."""
