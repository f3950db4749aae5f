import sys

from tsmon.cli import main

sys.exit(main())
