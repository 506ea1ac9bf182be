"""Write a run in the formats of other tools. It is seen only through `reading`."""
