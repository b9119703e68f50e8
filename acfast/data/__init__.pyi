from .fields import read_field as read_field
from .folders import load as load
from .formulas import Formula as Formula
from .moments import statistics as statistics
from .windows import Windows as Windows
