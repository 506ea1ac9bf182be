"""Everything that uses GraphFrames."""
