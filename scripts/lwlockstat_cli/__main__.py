from lwlockstat_cli.main import main

main()
