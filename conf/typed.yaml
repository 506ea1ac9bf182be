# A graph of several node and edge types. Paths are relative to the working directory.
output: graphs/movies
parts: 32
balance: [vertices, edges, train, user]

nodes:
  user: {table: lake/users, id: user_id, features: [age, embedding], label: churned, split: fold}
  movie: {}                    # No table: its vertices are those that edges name.

edges:
  - type: [user, rates, movie]
    table: lake/ratings
    src: user_id
    dst: movie_id
    features: [rating]
    split: {train: 0.9, test: 0.1}
    reverse: rated_by          # Also stores movie__rated_by__user.
  - type: [user, follows, user]
    table: social.follows      # A catalog name.
    where: active
