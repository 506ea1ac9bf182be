"""Give every vertex an owner. Knows blocks and runners, and nothing of Spark SQL."""
