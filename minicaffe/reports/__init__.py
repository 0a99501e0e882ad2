"""Looking at a net, a run or the machine: summaries, pictures and tables. Nothing here prints."""
