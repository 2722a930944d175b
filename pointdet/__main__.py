from pointdet.cli import main

main()
