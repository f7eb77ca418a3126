from scanbridge.cli.main import main

raise SystemExit(main())
