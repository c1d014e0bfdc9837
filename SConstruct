"""Builds specs/ into out/. `scons target=sim` builds for the simulator, into out/sim/."""

import sys

sys.path.insert(0, "generator")  # this checkout's generator, whichever one is installed

from kernloom.build.tool import project

project()
