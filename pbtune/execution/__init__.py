"""Where work runs: on Ray Tune, or in this process. Only the files with Ray in their names import it."""
