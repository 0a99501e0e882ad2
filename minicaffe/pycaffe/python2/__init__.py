"""Running Python 2 source, which is translated in memory.

`syntax` makes it Python 3's, and `meaning` sends the operators that changed to `operators` and
`methods`. The result runs with the built-in names of `namespace`, whose `import` gives the old
library of `modules`. `translation` tells the languages apart, and `loading` is the import hook.
"""
