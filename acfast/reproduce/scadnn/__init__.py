"""Tables 1 to 4 of the ES-ScaDNN paper, and its studies of the activation, the epochs and ε."""

from acfast import _checks
from acfast._output import PathLike
from acfast.reproduce._report import Report
from acfast.reproduce.scadnn import line, square
from acfast.reproduce.scadnn.trials import BUDGETS, Budget


def run(budget: str | Budget, out: PathLike) -> None:
    """Write the report into the folder `out`. The `budget` is `"quick"`, `"full"` or a `Budget`."""
    if not isinstance(budget, Budget):
        budget = BUDGETS[_checks.one_of("budget", budget, BUDGETS)]
    report = Report(out, "ES-ScaDNN")
    report.text(
        '"Printed" is the figure in the paper, "paper" is `recipe="paper"` here, and "default" is '
        '`recipe="default"`, both with the seed 0. Energies are taken on a grid 3 times finer than the training grid.'
    )
    line.study(report, budget)
    square.study(report, budget)
