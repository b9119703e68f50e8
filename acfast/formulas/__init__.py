"""From the text of a model to graphs of arithmetic on a grid, and their derivatives."""
