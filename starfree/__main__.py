from starfree.cli import main

main()
