import sys

from tvmops.cli import main

sys.exit(main())
