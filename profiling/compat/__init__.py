"""Stand-ins for the data routes of MindInsight and the queries of msprof."""
