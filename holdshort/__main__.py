from holdshort.cli import main

main()
