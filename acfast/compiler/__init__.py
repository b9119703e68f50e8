"""From graphs of arithmetic on a grid to machine code, or to plain torch."""
