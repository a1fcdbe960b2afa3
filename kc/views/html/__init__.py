"""The HTML page: one file that needs no network, in which every view of an operation is linked to the others.

Python writes all the markup, and the scripts only mark, scroll and switch it. They find things by these:

| Attribute | On |
|---|---|
| `data-op` | whatever shows one scheduled operation: the number of its loop, a dot, and its id |
| `data-line` | a line of the source, and an instruction that is of no loop's schedule |
| `data-call` | such an instruction that came from a helper: the line that calls it |
| `data-view`, `data-show` | the whole call's or one loop's part of the page, and a button that leads to it |
| `data-panel`, `data-tab` | one view of a loop, and a button that shows it |
| `data-group` | a set of those that is one stop for the Tab key, within which the arrow keys move |
"""
