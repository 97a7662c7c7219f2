"""Where actors run, and how messages reach them. Only the `ray_` modules import Ray."""
