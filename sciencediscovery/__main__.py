from sciencediscovery.cli.main import main

main()
