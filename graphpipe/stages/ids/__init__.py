"""From the user's ids in DataFrames to the packed graph."""
