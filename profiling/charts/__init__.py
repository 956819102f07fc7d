"""Results in, Plotly figures out, for pages and reports alike."""
