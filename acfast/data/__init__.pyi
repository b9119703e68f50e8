from .fields import read_field as read_field
from .folders import load as load
from .formulas import Formula as Formula
from .generation import generate as generate
from .moments import statistics as statistics
from .recording import record as record
from .recording import resume as resume
from .windows import Windows as Windows
