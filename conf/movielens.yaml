# For examples/train_links.py. Each table has src and dst: a user and a movie, or a movie and a genre.
output: graphs/movielens
parts: 4
edges:
  - type: [user, rates, movie]
    table: lake/ratings
    split: {train: 0.8, test: 0.2}
    reverse: rated_by
  - {type: [movie, has, genre], table: lake/genres, reverse: of}
