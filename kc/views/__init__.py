"""Views of a compilation: the listing's parts, the JSON report, drawings and the HTML page.

A view reads results and decides nothing. Those of the listing yield `rich.text.Text` lines of at most 100
columns, in which colour only repeats what the characters already say.
"""
