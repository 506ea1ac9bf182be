# Configures the DAG. Copy both files into a DAG bundle, and edit this one.
home: /opt/graphpipe                          # A clone, with jobs/ and .venv/.
settings: /opt/graphpipe/conf/nightly.yaml    # The job's settings.
output: s3://graphs/web
schedule: 0 2 * * *
connection: spark_default
refresh: false                                # true renews the features, and keeps the cut.
keep: 7
