"""Tables in; checked, staged frames out."""
