"""The experiments of the papers that acfast implements.

Each public module here has `run(budget, out)`, which writes a report into the folder `out`. The budget is
`"quick"`, a few minutes, or `"full"`, the paper's own.
"""
