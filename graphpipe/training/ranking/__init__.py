"""Judge link prediction by where the true targets stand among others."""
