"""Tables: from a file or a DataFrame to a grid of cells, and from cells to rows of numbers."""
