from acfast.cli import main

raise SystemExit(main())
