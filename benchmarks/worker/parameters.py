"""`LIBRARY PATTERN`: answers with the values of the control variables whose names match."""

import re
import sys

from benchmarks.worker.answers import answer
from benchmarks.worker.tool_interface import ControlVariables

if __name__ == "__main__":
    variables = ControlVariables(sys.argv[1])
    names = (name for name in variables.descriptions() if re.fullmatch(sys.argv[2], name))
    answer({name: variables.read(name) for name in names})
