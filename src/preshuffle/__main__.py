"""`python -m preshuffle`."""

import sys

from preshuffle.pipelines.cli import main

sys.exit(main())
