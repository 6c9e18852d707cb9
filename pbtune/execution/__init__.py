"""Where work runs: on Ray Tune, or in this process. Only the `ray_*` files import Ray."""
