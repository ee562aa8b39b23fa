"""A served file whose name is taken by another module, such as email.py, is loaded as `tiebeam.served.email`.

The processes of a pool import it by that name, so this module acts as a package. They inherit `sys.path`, which
ends with the file's folder, so the path is searched backwards.
"""

import sys

__path__ = sys.path[::-1]
