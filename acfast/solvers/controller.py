"""The length of each member's next step, by the predictive controller of Gustafsson (Hairer and Wanner, IV.8)."""

import math
from dataclasses import dataclass

from acfast._members import MemberState, Values, ceil, maximum, minimum, where

SLACK = 1e-9
"""Lengths that agree this closely differ only by round-off."""


def even_step(span: Values, longest: Values) -> Values:
    """The length of the fewest equal steps that cover `span`."""
    steps = maximum(ceil(minimum(span / longest, 2.0**60) * (1 - SLACK)), 1.0)
    return minimum(span / steps, longest * (1 + 2 * SLACK))


@dataclass
class Controller(MemberState):
    """The state of each member.

    Attributes:
        h: The step that accuracy allows.
        ideal: The step that would just have met the tolerance last time, or 0.
        failures: The attempts in a row that have missed it.
        has_jumped: Whether the last step was accepted without evidence, as `judge` allows.
    """

    h: Values
    ideal: Values
    failures: Values
    has_jumped: Values

    def restart(self, condition: Values, h: Values) -> None:
        """Those members begin anew, with a step of `h`."""
        self.h, self.ideal = where(condition, h, self.h), where(condition, 0.0, self.ideal)

    def judge(self, h: Values, error: Values, order: int, resolution: Values | None) -> Values:
        """Say which members have moved in a step whose error, in units of the tolerance, falls with that `order`.

        A step no longer than `resolution` is accepted, but not two in a row. It crosses a jump in time, whose place
        is not known any better.
        """
        tried = h > 0
        moved = tried & (error <= 1)
        growth = (where(error < 1e30, error, 1e30) + 1e-30) ** (-1 / order)
        # If the ideal step is shrinking, it will go on to.
        trend = where(
            moved & (h * growth < self.ideal), maximum(h * growth / (self.ideal + 1e-300), 0.6), 1.0
        )
        self.ideal = where(moved, h * growth, self.ideal)
        growth = minimum(maximum(0.9 * growth * trend, 0.1), 4.0)
        # A small change is not worth new weights, and a step that was cut short is no reason to shrink the next.
        changes = (growth < 0.96) | (h * growth > 1.08 * self.h)
        if resolution is not None:
            jumps = ((tried > moved) & (h <= resolution) & (error < math.inf)) > self.has_jumped
            self.has_jumped = where(moved | jumps, jumps, self.has_jumped)
            moved, changes = moved | jumps, changes > jumps
        self.h = where(changes, h * growth, self.h)
        self.failures = where(moved, 0, self.failures + tried)
        return moved
