"""One trial, from start to end, as a stream of events."""
