"""Where actors run, and how messages reach them. Only `ray` and `ray_host` import Ray."""
