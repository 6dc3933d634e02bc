from hotbed.cli import main

main()
