"""The length of each member's next step, by the elementary controller (Hairer, Nørsett and Wanner, II.4)."""

import dataclasses
import math

import numpy as np

from acfast._members import Indices, Values, ceil, maximum, minimum, pick, where

SLACK = 1e-9
"""Lengths that agree this closely differ only by round-off."""


def even_step(span: Values, longest: Values) -> Values:
    """The length of the fewest equal steps that cover `span`."""
    steps = maximum(ceil(minimum(span / longest, 2.0**60) * (1 - SLACK)), 1.0)
    return minimum(span / steps, longest * (1 + 2 * SLACK))


@dataclasses.dataclass(slots=True)
class Controller:
    """The clocks of some members, on their way through an interval of time.

    Attributes:
        h: The step that accuracy allows.
        elapsed: The time since the start of the interval.
        budget: The attempts that a member may make before it rests, until it has been reviewed.
        attempts: Those that it has made since its last review.
        steps: Those that were accepted in the whole run.
        failures: The attempts in a row that have missed the tolerance.
        has_jumped: Whether the last step was accepted without evidence, as `judge` allows.
    """

    h: Values
    elapsed: Values
    budget: Values
    attempts: Values
    steps: Values
    failures: Values
    has_jumped: Values

    @classmethod
    def at_rest(cls, members: int) -> "Controller":
        return cls(np.full(members, math.inf), *np.zeros((5, members)), has_jumped=np.zeros(members, bool))

    def select(self, members: Indices) -> "Controller":
        return Controller(*(pick(getattr(self, name), members) for name in self.__slots__))

    def update(self, members: Indices, part: "Controller") -> None:
        for name in self.__slots__:
            getattr(self, name)[members] = getattr(part, name)

    def is_free(self) -> Values:
        """Whether a member may go on. Two failures in a row suggest that its stiffness has changed."""
        return (self.budget > 0) & (self.failures < 2)

    def propose(self, span: float, longest: Values, horizon: float) -> Values:
        """The next step, or 0 for a member that rests. No step crosses the `horizon`."""
        h = even_step(span - self.elapsed, minimum(self.h, longest)) * self.is_free()
        return h if horizon == math.inf else h * (self.elapsed + h <= horizon)

    def judge(self, h: Values, error: Values, order: int, span: float, resolution: Values) -> Values:
        """Take note of a step whose error, in units of the tolerance, falls with that `order`. Say if it is accepted.

        A step no longer than `resolution` is accepted, but not two in a row: it crosses a jump in time, whose place
        is not known any better.
        """
        tried, accepted = h > 0, error <= 1
        growth = minimum(maximum(0.9 * (where(error < 1e30, error, 1e30) + 1e-30) ** (-1 / order), 0.1), 4.0)
        # A small change is not worth new weights, and a step that was cut short is no reason to shrink the next.
        changes = (growth < 0.96) | (h * growth > 1.08 * self.h)
        if resolution is not None:
            jumps = ((tried > accepted) & (h <= resolution) & (error < math.inf)) > self.has_jumped
            self.has_jumped = where(tried & (accepted | jumps), jumps, self.has_jumped)
            accepted, changes = accepted | jumps, changes > jumps
        self.h = where(changes, h * growth, self.h)
        self.elapsed = where(h * accepted == span - self.elapsed, span, self.elapsed + h * accepted)
        self.budget, self.attempts, self.steps = (
            self.budget - tried,
            self.attempts + tried,
            self.steps + (moved := tried & accepted),
        )
        self.failures = where(moved, 0.0, self.failures + tried)
        return accepted
