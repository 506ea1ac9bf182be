"""A file per job. Each opens a run or a scratch folder, and calls the stages that it needs."""
