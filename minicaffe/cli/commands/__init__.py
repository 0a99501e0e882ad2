"""One module for each command: its help is the docstring, and it has `configure` and `run`.

`--help` imports them all, so each imports the library inside `run`.
"""
