import sys

from orlbook.cli import main

sys.exit(main())
