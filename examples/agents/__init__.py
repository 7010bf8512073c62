"""One research-and-send agent, brought to Holdshort in each of the ways that there are."""
