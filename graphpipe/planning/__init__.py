"""Compare ways to cut a graph, and what each would cost."""
