from corelib.cli import main

main()
