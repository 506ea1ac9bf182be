"""A file per command. One that uses Spark opens a run, and names the stages that it needs."""
