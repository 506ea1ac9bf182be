# For examples/train_links.py. The table has src, dst and timestamp: a user, a movie, and seconds.
output: graphs/movielens
parts: 4
previous: latest
edges:
  - type: [user, rates, movie]
    table: lake/ratings
    reverse: rated_by
    time: timestamp
    time_unit: s
    time_split: [train, 80%, val, 90%, test]
