"""Examines the rows for signs that a bound on them would mislead. It gives warnings, and changes nothing."""
