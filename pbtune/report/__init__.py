"""Terminal output, figures, tables and the HTML page."""
