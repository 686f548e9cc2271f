from rpnprep.cli import main

main()
