# For examples/train_temporal.py. A row says that src answered, or commented on, a post of dst.
output: graphs/mathoverflow
parts: 4
edges:
  - type: [user, answers, user]
    table: lake/mathoverflow
    where: kind = 'answer' AND src != dst
    time: time
    time_split: [train, 70%, val, 85%, test]
    reverse: answered_by
  - type: [user, comments, user]
    table: lake/mathoverflow
    where: kind != 'answer' AND src != dst
    time: time
    reverse: commented_by
