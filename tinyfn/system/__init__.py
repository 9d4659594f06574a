"""What differs between operating systems: forks, clocks, memory, private files, locks and loading code.

posix.py serves Linux and macOS, and windows.py has the same names. What compiled code needs of the system, which is
threads and a clock, is in posix.ll and windows.ll.
"""

import sys

if sys.platform == "win32":
    from tinyfn.system import windows as _own
else:
    from tinyfn.system import posix as _own

GPU_SIGNS = _own.GPU_SIGNS
HAS_JITLINK = _own.HAS_JITLINK
at_fork = _own.at_fork
c_library_has = _own.c_library_has
cache_home = _own.cache_home
give_way = _own.give_way
has_room = _own.has_room
is_private = _own.is_private
lock = _own.lock
now = _own.now
open_file = _own.open_file
replace = _own.replace
sync = _own.sync
