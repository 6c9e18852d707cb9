"""One trial, as a stream of events. `algorithm` is what it does; the caches make it resumable."""
