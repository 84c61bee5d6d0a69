"""`python -m dicefactory` is the command."""

from .cli import main

raise SystemExit(main())
