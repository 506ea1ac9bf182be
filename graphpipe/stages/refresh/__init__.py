"""Match today's vertices and attributes to an earlier run's."""
