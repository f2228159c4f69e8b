"""`python -m gllvmjax` is the command line."""

from gllvmjax_cli import main

raise SystemExit(main())
