"""MindInsight's data-preparation routes, for the scripts that still call them."""

from .routes import mindinsight_routes

__all__ = ["mindinsight_routes"]
