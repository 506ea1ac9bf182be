# A graph of several node and edge types. Paths are relative to the working directory.
output: graphs/movies
parts: 32
balance: [vertices, edges, user]

nodes:
  user: {table: lake/users, id: user_id}
  movie: {}                    # No table: its vertices are those that edges name.

edges:
  - type: [user, rates, movie]
    table: lake/ratings
    src: user_id
    dst: movie_id
    reverse: rated_by          # Also stores movie__rated_by__user.
  - type: [user, follows, user]
    table: social.follows      # A catalog name.
    where: active
