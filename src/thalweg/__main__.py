from thalweg.cli.main import main

raise SystemExit(main())
