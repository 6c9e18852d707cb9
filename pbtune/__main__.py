from pbtune.cli.main import main

main()
