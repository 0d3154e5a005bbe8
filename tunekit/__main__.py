from tunekit.cli.main import main

main()
